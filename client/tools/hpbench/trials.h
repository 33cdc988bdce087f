/* The calls that hpbench times. */
#pragma once

#include <hp/hp.h>

#define TRIAL_NAMES                                                                                \
    "allreduce, reduce, reducescatter, allgather, broadcast, gather, scatter, alltoall, sendrecv " \
    "and barrier"

typedef struct trial {
    void *buffer;
    void *other;
    int64_t count; /* the elements that each buffer has room for */
    hp_dtype dtype;
} trial;

typedef struct trial_kind {
    const char *name;
    void (*call)(hp_ctx *c, const trial *t);
    bool has_data;
    bool has_two_buffers; /* so that the first is never written */
} trial_kind;

/* The collective of that name, or NULL. */
const trial_kind *trial_find(const char *name);
