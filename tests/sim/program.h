/* The training program that a simulated worker runs. */
#pragma once

#include "world.h"

/* Takes the program as far as it can go now. */
void program_run(world *w, process *self);
