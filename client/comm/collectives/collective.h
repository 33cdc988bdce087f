/* One member's side of a collective call: its signature, and where its data lies. */
#pragma once

#include <stdatomic.h>

#include "common/dtype.h"
#include "common/wire/signature.h"

/* Sees every element of an all-reduce's result once, on the thread that runs the call, and if
 * possible while it is in the cache. Each element `is_owned` on exactly one member.
 * `upcoming` is NULL, or about as many elements that the call reads next, to be prefetched. */
typedef void result_observer(void *user, const void *values, int64_t count, bool is_owned,
                             const void *upcoming);

typedef struct collective {
    signature signature; /* the communicator fills in its sequence */
    const void *input;
    void *output;
    /* Replaces `input` where a member contributes several partial sums, or none: a buffer for each
     * of its subtrees. They and the output may lie in the worker's shared memory. */
    void *const *subtrees;
    /* Where each member's part begins, and the last one ends, in elements; NULL if the parts are
     * equal. An all-to-all always has both, for its input and its output. */
    const int64_t *starts;
    const int64_t *output_starts;
    /* Unless they are NULL, in place of `input` and `output`: where each member's part is. */
    void *const *input_parts;
    void *const *output_parts;
    result_observer *observe; /* or NULL */
    void *observer_user;
    /* Unless it is NULL, the call begins only once a GPU has come to this event. */
    const struct gpu_event *awaited_event;
    double timeout;   /* in seconds, or 0 for the job's */
    bool is_deferred; /* it runs only once it is waited for, and on that thread */

    /* The communicator keeps these: */
    struct collective *next;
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

/* A member's part of the output, which differs from that of the input only in an all-to-all. */
static inline span collective_output_part(const collective *call, int32_t member) {
    const int64_t *starts = call->output_starts;
    if (!starts)
        return collective_part(call, member);
    return (span){.first = starts[member], .count = starts[member + 1] - starts[member]};
}

/* The address of an element of the input, which lies in `member`'s part if there are parts. */
static inline const char *collective_input_at(const collective *call, int32_t member,
                                              int64_t index) {
    size_t size = dtype_size(call->signature.dtype);
    if (!call->input_parts)
        return (const char *)call->input + (size_t)index * size;
    return (char *)call->input_parts[member] +
           (size_t)(index - collective_part(call, member).first) * size;
}

/* The address of an element of the output, which lies in `member`'s part if there are parts. */
static inline char *collective_output_at(const collective *call, int32_t member, int64_t index) {
    size_t size = dtype_size(call->signature.dtype);
    if (!call->output_parts)
        return (char *)call->output + (size_t)index * size;
    return (char *)call->output_parts[member] +
           (size_t)(index - collective_output_part(call, member).first) * size;
}

/* This member's inputs to a reduction, one for each of its subtrees. */
static inline const void *const *collective_subtrees(const collective *call) {
    return call->subtrees ? (const void *const *)call->subtrees : &call->input;
}
