/* The collectives that hpbench times, a function for each. Reductions are sums, and the root is
 * rank 0. */
#include "hpbench/trials.h"

#include <string.h>

#include "common/macros.h"

static int64_t part_of(hp_ctx *c, const trial *t) {
    return t->count / hp_job_size(c);
}

static void all_reduce(hp_ctx *c, const trial *t) {
    hp_comm_all_reduce(c, t->buffer, t->buffer, t->count, t->dtype, HP_COMM_SUM, NULL);
}

static void reduce(hp_ctx *c, const trial *t) {
    hp_comm_reduce(c, t->buffer, t->other, t->count, t->dtype, HP_COMM_SUM, 0, NULL);
}

static void reduce_scatter(hp_ctx *c, const trial *t) {
    hp_comm_reduce_scatter(c, t->buffer, t->other, part_of(c, t), t->dtype, HP_COMM_SUM, NULL);
}

static void all_gather(hp_ctx *c, const trial *t) {
    hp_comm_all_gather(c, t->buffer, t->other, part_of(c, t), t->dtype, NULL);
}

static void broadcast(hp_ctx *c, const trial *t) {
    hp_comm_broadcast(c, t->buffer, t->count, t->dtype, 0, NULL);
}

static void gather(hp_ctx *c, const trial *t) {
    hp_comm_gather(c, t->buffer, t->other, part_of(c, t), t->dtype, 0, NULL);
}

static void scatter(hp_ctx *c, const trial *t) {
    hp_comm_scatter(c, t->buffer, t->other, part_of(c, t), t->dtype, 0, NULL);
}

static void all_to_all(hp_ctx *c, const trial *t) {
    hp_comm_all_to_all(c, t->buffer, t->other, part_of(c, t), t->dtype, NULL);
}

/* A round trip, between ranks 0 and 1, 2 and 3, and so on. */
static void send_and_receive(hp_ctx *c, const trial *t) {
    int64_t rank = hp_job_rank(c);
    if (hp_job_size(c) % 2 != 0)
        hp_fail(c, HP_ERROR_ARGUMENT, "sendrecv needs an even number of workers");
    if (rank % 2 == 0)
        hp_comm_send(c, t->buffer, t->count, t->dtype, rank + 1, NULL);
    hp_comm_receive(c, t->other, t->count, t->dtype, rank ^ 1, NULL);
    if (rank % 2 == 1)
        hp_comm_send(c, t->buffer, t->count, t->dtype, rank - 1, NULL);
}

static void barrier(hp_ctx *c, const trial *t) {
    (void)t;
    hp_comm_barrier(c, NULL);
}

static const trial_kind KINDS[] = {
    {.name = "allreduce", .call = all_reduce, .has_data = true},
    {.name = "reduce", .call = reduce, .has_data = true, .has_two_buffers = true},
    {.name = "reducescatter", .call = reduce_scatter, .has_data = true, .has_two_buffers = true},
    {.name = "allgather", .call = all_gather, .has_data = true, .has_two_buffers = true},
    {.name = "broadcast", .call = broadcast, .has_data = true, .has_two_buffers = true},
    {.name = "gather", .call = gather, .has_data = true, .has_two_buffers = true},
    {.name = "scatter", .call = scatter, .has_data = true, .has_two_buffers = true},
    {.name = "alltoall", .call = all_to_all, .has_data = true, .has_two_buffers = true},
    {.name = "sendrecv", .call = send_and_receive, .has_data = true, .has_two_buffers = true},
    {.name = "barrier", .call = barrier},
};

const trial_kind *trial_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (strcmp(KINDS[i].name, name) == 0)
            return &KINDS[i];
    return NULL;
}
