/* What a member sends in one round. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct item {
    int32_t member; /* that it is for */
    const void *data;
    size_t bytes;
} item;

typedef struct item_list {
    item *items;
    size_t count;
    size_t capacity;
} item_list;
