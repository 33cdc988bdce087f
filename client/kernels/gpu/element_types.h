/* The dtypes as GPU kernels know them, for those that take one as an argument. */
#pragma once

enum { QUAD = 4 }; /* the neighbouring elements that quad.cl moves in one access */

/* How an operand's elements are stored. */
enum {
    ELEMENT_NONE, /* not in device memory: a host scalar, or an input that the op lacks */
    ELEMENT_FLOAT32,
    ELEMENT_BFLOAT16,
    ELEMENT_FLOAT16,
    ELEMENT_INT64,
    ELEMENT_INT32,
    ELEMENT_UINT16,
    ELEMENT_UINT8,
    ELEMENT_BOOL
};
