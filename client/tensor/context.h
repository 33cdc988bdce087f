/* The tensor layer's part of a context: `c->tensor`. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct tensor_context {
    const struct device *device; /* the context's own, which a name of NULL stands for */
    uint64_t storages_made;
    uint64_t data_reads;                 /* how often the user has read a tensor's values */
    struct offload_queue *offload_queue; /* NULL until the first activation is offloaded */
    uint64_t offloaded_bytes;            /* of the activations that are swapped out, on meta too */
    uint64_t offloaded_peak_bytes;
    FILE *traffic_log;     /* for the collectives that move DTensors, or NULL */
    double bytes_received; /* by a model's collectives, on meta too; planning reads it */
    /* The code that runs belongs to another worker's pipeline stage, so its meta tensors stand for
     * no memory here. It is no part of ctx_mode, as it changes in the middle of a callback. */
    bool is_off_stage;
} tensor_context;
