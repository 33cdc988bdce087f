/* Finds, loads and stores the elements of an elementwise kernel, with the casts of convert.c. */
#pragma once

#include "kernels/gpu/map_types.h"
#include "kernels/map_op.h"

/* The output may be one of the inputs. */
#define MAP_PARAMETERS BUFFER(out), BUFFER(x), BUFFER(y), BUFFER(z), map_plan plan
#define BIND_MAP_OPERANDS \
    BIND(char, out);      \
    BIND(const char, x);  \
    BIND(const char, y);  \
    BIND(const char, z)

enum { OUT, X, Y, Z };

/* Gives the offset of this thread's item in each operand. False if it has no item. */
DEVICE bool locate(const map_plan *plan, int64_t *offsets) {
    uint64_t rest = (uint64_t)block_x() * MAP_THREADS + thread_index();
    if (rest >= (uint64_t)plan->items)
        return false;
    UNROLL
    for (int i = 0; i < MAP_OPERANDS; i++)
        offsets[i] = 0;
    NO_UNROLL
    for (int dimension = plan->rank - 1; dimension >= 0; dimension--) {
        uint64_t size = (uint64_t)plan->sizes[dimension];
        uint64_t outer = dimension > 0 ? rest / size : 0;
        UNROLL
        for (int i = 0; i < MAP_OPERANDS; i++)
            offsets[i] += (int64_t)(rest - outer * size) * plan->operands[i].strides[dimension];
        rest = outer;
    }
    return true;
}

DEVICE int64_t load_integer(GLOBAL const char *data, const map_operand *operand, int64_t at) {
    switch (operand->element) {
    case ELEMENT_INT64:
        return ((GLOBAL const int64_t *)data)[at];
    case ELEMENT_INT32:
        return ((GLOBAL const int32_t *)data)[at];
    case ELEMENT_UINT16:
        return ((GLOBAL const uint16_t *)data)[at];
    case ELEMENT_UINT8:
        return ((GLOBAL const uint8_t *)data)[at];
    case ELEMENT_BOOL:
        return data[at] != 0;
    default:
        return operand->value;
    }
}

DEVICE void store_integer(GLOBAL char *data, const map_operand *operand, int64_t at,
                          int64_t value) {
    switch (operand->element) {
    case ELEMENT_INT64:
        ((GLOBAL int64_t *)data)[at] = value;
        break;
    case ELEMENT_INT32:
        ((GLOBAL uint32_t *)data)[at] = (uint32_t)value;
        break;
    case ELEMENT_UINT16:
        ((GLOBAL uint16_t *)data)[at] = (uint16_t)value;
        break;
    case ELEMENT_UINT8:
        ((GLOBAL uint8_t *)data)[at] = (uint8_t)value;
        break;
    default:
        data[at] = value != 0;
        break;
    }
}

DEVICE float load_float(GLOBAL const char *data, const map_operand *operand, int64_t at) {
    switch (operand->element) {
    case ELEMENT_NONE:
        return float_from_bits((uint32_t)operand->value);
    case ELEMENT_FLOAT32:
        return ((GLOBAL const float *)data)[at];
    case ELEMENT_BFLOAT16:
        return bfloat16_to_float(((GLOBAL const uint16_t *)data)[at]);
    case ELEMENT_FLOAT16:
        return float16_to_float(((GLOBAL const uint16_t *)data)[at]);
    default:
        return (float)load_integer(data, operand, at);
    }
}

DEVICE void store_float(GLOBAL char *data, const map_operand *operand, int64_t at, float value) {
    switch (operand->element) {
    case ELEMENT_FLOAT32:
        ((GLOBAL float *)data)[at] = value;
        break;
    case ELEMENT_BFLOAT16:
        ((GLOBAL uint16_t *)data)[at] = bfloat16_from_float(value);
        break;
    case ELEMENT_FLOAT16:
        ((GLOBAL uint16_t *)data)[at] = float16_from_float(value);
        break;
    case ELEMENT_BOOL:
        data[at] = value != 0;
        break;
    default:
        store_integer(data, operand, at, fabsf(value) < 0x1p63F ? (int64_t)value : INT64_MIN);
        break;
    }
}
