/* Passes over arrays of 32-bit words that are too large for the cache. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* As memcpy, but for a destination that will not be read soon. Where the CPU has non-temporal
 * stores it is not fetched first, which halves the time. */
void streaming_copy(void *to, const void *from, size_t bytes);

/* The sum of the words, modulo 2^32. Those of an array's parts add up to the whole's. */
uint32_t streaming_checksum(const void *words, size_t bytes);
