/* The devices of a launch's workers: the flag --devices, and the variables that choose one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/program/list.h"

/* The names in a list with commas, each for free. Exits on wrong usage. */
list devices_parse(const char *given);

/* The one of `names` for the worker with this local rank, or NULL if there are none. A list that is
 * shorter than the workers repeats. */
const char *devices_assign(const list *names, int64_t local_rank);

/* Appends the NAME=VALUE texts, each for free, that give a worker its device. One that
 * `is_restarted` may take the CPU instead, as it may have died with its GPU. */
void devices_add_variables(const list *names, int64_t local_rank, bool is_restarted,
                           list *variables);
