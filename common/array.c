/* Grows arrays on the C heap. The packaged ones (utarray, stb_ds) exit or crash when memory runs
 * out, which the library must not. */
#include "common/array.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_CAPACITY = 4 };

size_t array_grown_capacity(size_t capacity, size_t needed) {
    size_t doubled = capacity > 0 ? 2 * capacity : SMALLEST_CAPACITY;
    return doubled > needed ? doubled : needed;
}

void *array_reserve(void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity)
        return items;
    size_t grown = array_grown_capacity(*capacity, needed);
    char *moved = grown <= PTRDIFF_MAX / size ? reallocarray(items, grown, size) : NULL;
    if (!moved)
        return NULL;
    memset(moved + *capacity * size, 0, (grown - *capacity) * size);
    *capacity = grown;
    return moved;
}
