/* A simulated worker's process. */
#pragma once

#include "world.h"

process *process_start(world *w, uint32_t rank, uint64_t ticket);
void process_run(world *w, process *self);
void process_end(world *w, process *self, bool has_failed);
void process_destroy(void *process_pointer);
