/* A random order that needs no table, so any worker can find any place in it. */
#pragma once

#include <stdint.h>

/* What stands at `place` in the order of 0 to count - 1 that `key` chooses. */
int64_t shuffle_at(uint64_t key, int64_t count, int64_t place);
