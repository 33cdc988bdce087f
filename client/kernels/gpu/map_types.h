/* What the host tells an elementwise kernel about its operands. */
#pragma once

#include <stdint.h>

#include "kernels/gpu/element_types.h"

enum {
    MAP_THREADS = 256,
    MAP_OPERANDS = 4, /* the output, then the inputs */
    MAP_MAX_RANK = 8
};

typedef struct map_operand {
    int64_t strides[MAP_MAX_RANK]; /* in elements */
    int64_t value;                 /* for ELEMENT_NONE: an integer, or a float's bits */
    int32_t element;
    int32_t padding;
} map_operand;

/* An item is the work of one thread: an element, or a quad. Sizes count items, and a stride leads
 * from one item to the next. */
typedef struct map_plan {
    int64_t items;
    int64_t sizes[MAP_MAX_RANK];
    map_operand operands[MAP_OPERANDS];
    int32_t rank;
    int32_t op; /* a map_op */
} map_plan;
