/* The arithmetic at each node of the summation tree, shared so that every process rounds alike.
 * Subnormal numbers are kept, and no array needs to be aligned. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* sum[i] += term[i], for float32 or float64. */
void reduce_add(int dtype, void *sum, const void *term, size_t count);

/* What a reduction computes. `dtype` and `op` are numbered as in the protocol. */
typedef struct reducer {
    int dtype;
    int op;
    int64_t terms; /* what a mean divides by */
} reducer;

/* Whether the op has a meaning in the dtype. */
bool reducer_is_valid(reducer how);

/* The dtype of partial results: float32 for the 16-bit floats, and int64 for a mean of integers. */
int reducer_wide_dtype(reducer how);

/* One operand of reduce_terms: the result of a subtree. */
typedef struct reduce_term {
    const void *data;
    int additions; /* what tree_push gave for its subtree */
    bool is_wide;  /* a partial result, and not in the reducer's own dtype */
} reduce_term;

/* Reduces subtrees that make up one larger subtree. The whole tree's result is in the reducer's
 * dtype, and any other is wide. `out` may be a term of its own dtype. */
void reduce_terms(reducer how, const reduce_term *terms, int64_t term_count, bool is_whole,
                  void *out, size_t count);
