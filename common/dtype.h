/* Dtypes, the types of elements. The protocol's Dtype and the public hp_dtype have the same
 * numbers. */
#pragma once

#include <stddef.h>

/* Bytes in an element, or 0 if `dtype` is unknown. */
size_t dtype_size(int dtype);

/* The name, as in "float32", or "unknown". */
const char *dtype_name(int dtype);
