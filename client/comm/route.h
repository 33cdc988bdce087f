/* Collectives on plain buffers, and the routes that carry them. */
#pragma once

#include "comm/control.h"
#include "common/text.h"
#include "common/tree.h"
#include "hp/tensor.h"

/* Sums `terms` arrays in the fixed tree, and gives every member the result. This member holds the
 * sums of some whole subtrees, perhaps none. */
typedef struct collective {
    char label[NAME_SIZE]; /* must match the other members', and names the call in errors */
    hp_dtype dtype;
    int64_t count;
    int64_t terms;
    int subtree_count;
    const span *subtrees;
    void *const *sums;       /* one array for each subtree */
    void *result;            /* may be the first of those */
    struct collective *next; /* the queue's */
} collective;

typedef struct route route;

struct route {
    /* When it returns, for better or worse, it is done with the call's buffers. It returns soon
     * after the job fails. */
    bool (*run)(route *self, const collective *call, failure *why);
    void (*close)(route *self);
};

typedef struct route_config {
    void *zmq;
    const char *daemon;
    control *control;
    const membership *member;
    double timeout;
} route_config;

/* Sends chunks to hpd, which sums and returns them. NULL with `why`. */
route *route_broker_open(const route_config *config, failure *why);
