/* A random order that needs no table, so any worker can find any position in it. */
#pragma once

#include <stdint.h>

/* The number at `position` in the order of 0 to count - 1 that `key` chooses. */
int64_t shuffle_at(uint64_t key, int64_t count, int64_t position);
