/* One member's side of a collective call, and the algorithms that carry calls out. */
#pragma once

#include "comm/collectives/exchange.h"
#include "common/dtype.h"

typedef struct collective {
    signature signature; /* the lane gives it its sequence */
    const void *input;
    void *output;
    /* In place of `input`, where the terms are not one to a member: the results of this member's
     * subtrees. They and the output may lie in the worker's segment. */
    void *const *subtrees;
    /* Where each member's part begins, and the last one ends, in elements; NULL if the parts are
     * equal. An all-to-all always has both, for its input and its output. */
    const int64_t *starts;
    const int64_t *output_starts;
    /* Unless they are NULL, in place of `input` and `output`: where each member's part is. */
    void *const *input_parts;
    void *const *output_parts;
    double timeout; /* or 0 for the job's */
    bool is_deferred;

    struct collective *next; /* the lane's */
    atomic_bool is_done;
    bool has_failed;
} collective;

/* A member's part of the buffer that has one for each. */
static inline span collective_part(const collective *call, int32_t member) {
    if (call->starts)
        return (span){.first = call->starts[member],
                      .count = call->starts[member + 1] - call->starts[member]};
    return (span){.first = member * call->signature.count, .count = call->signature.count};
}

/* The address of an element of the input or output, which if that has parts is in `member`'s. */
static inline const char *collective_input_at(const collective *call, int32_t member,
                                              int64_t index) {
    size_t size = dtype_size(call->signature.dtype);
    if (!call->input_parts)
        return (const char *)call->input + (size_t)index * size;
    return (char *)call->input_parts[member] +
           (size_t)(index - collective_part(call, member).first) * size;
}

static inline char *collective_output_at(const collective *call, int32_t member, int64_t index) {
    size_t size = dtype_size(call->signature.dtype);
    if (!call->output_parts)
        return (char *)call->output + (size_t)index * size;
    int64_t first =
        call->output_starts ? call->output_starts[member] : collective_part(call, member).first;
    return (char *)call->output_parts[member] + (size_t)(index - first) * size;
}

/* The member's own input for its subtree number `index`. */
static inline const char *collective_subtree(const collective *call, int index) {
    return call->subtrees ? call->subtrees[index] : call->input;
}

/* The range `index` of those of `length` that a span is cut into. It may be empty. */
static inline span span_piece(span whole, int64_t length, int64_t index) {
    int64_t skipped = min_i64(index * length, whole.count);
    return (span){.first = whole.first + skipped, .count = min_i64(length, whole.count - skipped)};
}

/* Ends a call at once, and alone. Its output is as if every member had brought this one's input,
 * and zeros where this one brings none. A broadcast leaves its buffer as it is. */
void collective_skip(collective *call, const roster *members);

typedef struct fold_plan fold_plan;

/* A reduction, broadcast or all-gather in which each member looks after one slice of the data. */
void fold_run(exchange *x, fold_plan *plan, const collective *call);

/* Any call that reduces nothing, with every part sent straight to where it goes. */
void shuffle_run(exchange *x, const collective *call);

/* An all-reduce, reduce or broadcast that hpd computes. */
void brokered_run(exchange *x, const collective *call);
