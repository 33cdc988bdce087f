/* The addition at each node of the summation tree, shared so that every process rounds alike. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool reduce_supports(int dtype);

/* sum[i] += term[i], keeping subnormal numbers. Neither array needs to be aligned. */
void reduce_add(int dtype, void *sum, const void *term, size_t count);
