/* A growing array of pointers. All zeros is an empty list. */
#pragma once

#include <stddef.h>

typedef struct list {
    void **items;
    size_t count;
    size_t capacity;
} list;

void list_append(list *self, void *item);

/* Removes `count` items from `index` on, and keeps the order of the rest. */
void list_remove(list *self, size_t index, size_t count);

/* Empties the list, calling `destroy` on each item unless it is NULL. */
void list_clear(list *self, void (*destroy)(void *));
