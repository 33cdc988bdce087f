/* Growing arrays. The owner keeps a pointer, a count and a capacity; all zeros is an empty one. */
#pragma once

#include <stddef.h>

/* The capacity to which an array grows that must hold `needed` elements: at least double. */
size_t array_grown_capacity(size_t capacity, size_t needed);

/* Returns `items`, moved if need be, with room for `needed` elements of `size` bytes. New room is
 * zeroed. The result is for free(); NULL means lack of memory, and leaves the array as it was. */
void *array_reserve(void *items, size_t *capacity, size_t needed, size_t size);
