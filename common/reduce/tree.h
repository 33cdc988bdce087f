/* The summation tree, the one order in which terms are summed: a binary tree whose left part takes
 * the largest power of two below the count. Whoever adds whole subtrees, in any grouping, gets the
 * same bits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/macros.h"

enum {
    TREE_MAX_HEIGHT = 24,
    TREE_MAX_TERMS = 1 << TREE_MAX_HEIGHT,
    TREE_MAX_SUBTREES = 2 * TREE_MAX_HEIGHT /* that a contiguous range of terms can need */
};

/* A range of terms or of elements. */
typedef struct span {
    int64_t first;
    int64_t count;
} span;

static inline bool span_holds(span self, int64_t index) {
    return index >= self.first && index < self.first + self.count;
}

/* The piece `index` of those of `length` that a span is cut into. It may be empty. */
static inline span span_piece(span whole, int64_t length, int64_t index) {
    int64_t skipped = min_i64(index * length, whole.count);
    return (span){.first = whole.first + skipped, .count = min_i64(length, whole.count - skipped)};
}

/* The partial sums of a range of terms taken from left to right. Start with only `terms` set. */
typedef struct tree_stack {
    int64_t terms;
    int depth;
    span sums[TREE_MAX_SUBTREES];
} tree_stack;

/* Whether a range is exactly the terms under one node of the tree. */
bool tree_is_subtree(span candidate, int64_t terms);

/* Pushes the subtree that follows the top of the stack. Returns how many times the caller must
 * now add the top sum into the one below it and pop it. */
int tree_push(tree_stack *stack, span subtree);

/* The contiguous share of `member`. Shares differ by at most one term, and may be empty. */
span tree_share(int64_t terms, int64_t members, int64_t member);

/* Cuts a range of terms into the largest whole subtrees, and returns their count. */
int tree_split(span range, int64_t terms, span subtrees[TREE_MAX_SUBTREES]);

/* A bound on the subtrees in all the members' shares. */
int64_t tree_most_subtrees(int64_t terms, int64_t members);
