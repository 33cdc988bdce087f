/* Adds to and removes from lists of pointers, and exits if memory runs out. */
#include "common/program/list.h"

#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "common/program/must.h"

void list_append(list *self, void *item) {
    self->items =
        must(array_reserve(self->items, &self->capacity, self->count + 1, sizeof *self->items));
    self->items[self->count++] = item;
}

void list_remove(list *self, size_t index, size_t count) {
    self->count -= count;
    if (index < self->count)
        memmove(&self->items[index], &self->items[index + count],
                (self->count - index) * sizeof *self->items);
}

void list_clear(list *self, void (*destroy)(void *)) {
    for (size_t i = 0; destroy && i < self->count; i++)
        destroy(self->items[i]);
    free(self->items);
    *self = (list){0};
}
