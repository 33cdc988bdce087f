/* Collectives on plain buffers. They need a job (hp/job.h), but no tensors.
 *
 * - Every member of the group makes the same calls in the same order. Calls that differ in kind,
 *   count, dtype, op, root or label fail the job on every rank, and the error names both.
 * - A group's calls run in order. Different groups, and the sends between different pairs, run
 *   side by side.
 * - Counts are in elements. Buffers need no alignment, and one that a member does not use may be
 *   NULL.
 * - `input` and `output` must not overlap, except that a member's own data may be in the same
 *   place in both.
 * - `root` and `peer` are numbers of members, which in the whole job are the ranks.
 * - A reduction combines the members' values in one fixed order, so all members and all routes get
 *   the same bits.
 * - After an HP_ERROR_JOB the job has failed, and the output holds no result. */
#pragma once

#include "hp/tensor.h"

/* A group of a job's workers, like a process group in PyTorch. It lasts as long as the context. */
typedef struct hp_group hp_group;

/* The group of `ranks`, which must include the caller's. A member's number is its place in the
 * list. Only the members ask for it, and none waits for another. Asking again gives the same group;
 * another `name`, which may be NULL, gives another, and another order of the same ranks needs one.
 * A job can have 4,096. NULL after an error. */
HP_API hp_group *hp_job_group(hp_ctx *c, const int64_t *ranks, int64_t count, const char *name);

/* A group's size, the caller's number in it, and its route. NULL is the whole job. After an error
 * they give 0, 0 and "". */
HP_API int64_t hp_group_size(hp_ctx *c, const hp_group *group);
HP_API int64_t hp_group_member(hp_ctx *c, const hp_group *group);
HP_API const char *hp_group_route(hp_ctx *c,
                                  const hp_group *group); /* "shm", "direct" or "broker" */

/* A call that runs in the background. Until it has ended, its buffers must be left alone. */
typedef struct hp_work hp_work;

/* Whether the call has ended, with or without an error. */
HP_API bool hp_work_is_done(const hp_work *work);

/* Waits for the call, and frees the work. If the context has an error while the call is still open,
 * that error fails the job, which ends the call. NULL is ignored. */
HP_API hp_status hp_work_wait(hp_ctx *c, hp_work *work);

typedef struct hp_work_watch_options {
    uint64_t size;
    double timeout; /* seconds; 0 waits for the call's end */
    /* Not 0: other threads may make calls meanwhile, so this wait is never taken for a deadlock. */
    int64_t has_company;
} hp_work_watch_options;

/* For a program whose threads take turns with one context. It waits without the context, so any
 * thread may call it at any time before hp_work_wait. True once the call has ended. */
HP_API bool hp_work_watch(hp_work *work, const hp_work_watch_options *options);

typedef struct hp_comm_options {
    uint64_t size;
    hp_group *group;   /* by default the whole job */
    const char *label; /* tells calls apart that look alike: up to 255 bytes of printable UTF-8 */
    /* The call returns at once, and leaves here what to wait for; NULL if it fails. */
    hp_work **work;
    /* For a call with a part for each member: their sizes, in place of `count`. They may be 0. All
     * members give the same list, except in an all-to-all, where it is what this one sends. */
    const int64_t *counts;
    /* With `counts`, in an all-to-all: what this member receives from each. */
    const int64_t *receive_counts;
    /* In place of a buffer that has a part for each member: the address of each part. It is not
     * checked whether these overlap anything. */
    const void *const *input_parts;
    void *const *output_parts;

    double timeout; /* seconds that the call may stand still, in place of the job's */
    /* Not 0, with `work`: the call begins only when it is waited for, and runs to its end on that
     * thread. That is as fast as a call without `work`. */
    int64_t is_deferred;
} hp_comm_options;

/* 16-bit floats are accumulated in float32. Integers wrap around, and their mean is of the sum in
 * int64, rounded toward zero. A NaN wins a minimum or maximum. For bools a sum or maximum is "any",
 * and a product or minimum is "all". Bools have no mean, and complex numbers no order.
 * The bitwise ops are for integers and bools. */
typedef enum hp_comm_op {
    HP_COMM_SUM = 0,
    HP_COMM_MEAN = 1,
    HP_COMM_PRODUCT = 2,
    HP_COMM_MIN = 3,
    HP_COMM_MAX = 4,
    HP_COMM_BIT_AND = 5,
    HP_COMM_BIT_OR = 6,
    HP_COMM_BIT_XOR = 7
} hp_comm_op;

/* Reduces the members' inputs, element by element. The result goes to every member, or to the root
 * alone. */
HP_API hp_status hp_comm_all_reduce(hp_ctx *c, const void *input, void *output, int64_t count,
                                    hp_dtype dtype, hp_comm_op op, const hp_comm_options *options);
HP_API hp_status hp_comm_reduce(hp_ctx *c, const void *input, void *output, int64_t count,
                                hp_dtype dtype, hp_comm_op op, int64_t root,
                                const hp_comm_options *options);

/* Reduces the members' inputs, which have a part of `count` for each member, and gives each member
 * its part of the result. */
HP_API hp_status hp_comm_reduce_scatter(hp_ctx *c, const void *input, void *output, int64_t count,
                                        hp_dtype dtype, hp_comm_op op,
                                        const hp_comm_options *options);

/* `output` gets each member's `count` elements in turn, on every member or on the root alone. */
HP_API hp_status hp_comm_all_gather(hp_ctx *c, const void *input, void *output, int64_t count,
                                    hp_dtype dtype, const hp_comm_options *options);
HP_API hp_status hp_comm_gather(hp_ctx *c, const void *input, void *output, int64_t count,
                                hp_dtype dtype, int64_t root, const hp_comm_options *options);

/* The root's `input` has a part of `count` for each member, which gets that part. */
HP_API hp_status hp_comm_scatter(hp_ctx *c, const void *input, void *output, int64_t count,
                                 hp_dtype dtype, int64_t root, const hp_comm_options *options);

/* Part j of member i's input becomes part i of member j's output. The buffers cannot overlap at
 * all. */
HP_API hp_status hp_comm_all_to_all(hp_ctx *c, const void *input, void *output, int64_t count,
                                    hp_dtype dtype, const hp_comm_options *options);

/* Every member's buffer gets the `count` elements of the root's. */
HP_API hp_status hp_comm_broadcast(hp_ctx *c, void *buffer, int64_t count, hp_dtype dtype,
                                   int64_t root, const hp_comm_options *options);

/* Ends on each member once all have called it. */
HP_API hp_status hp_comm_barrier(hp_ctx *c, const hp_comm_options *options);

/* The sends from one member to another meet its receives in order, and only those two take part. A
 * send waits for its receive, so members that send to each other make one of the two calls in the
 * background. */
HP_API hp_status hp_comm_send(hp_ctx *c, const void *input, int64_t count, hp_dtype dtype,
                              int64_t peer, const hp_comm_options *options);
HP_API hp_status hp_comm_receive(hp_ctx *c, void *output, int64_t count, hp_dtype dtype,
                                 int64_t peer, const hp_comm_options *options);

/* Whether `peer` has begun a send that no receive has been made for. It does not wait, and takes
 * only the group from the options. False after an error. */
HP_API bool hp_comm_probe(hp_ctx *c, int64_t peer, const hp_comm_options *options);
