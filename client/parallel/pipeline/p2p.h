/* Tensors between a pipeline's workers. In a rehearsal nothing is sent. */
#pragma once

#include "hp/collectives.h"
#include "tensor/tensor.h"

/* The sends that may still be running. All zeros is an empty list. */
typedef struct outbox {
    struct sending *first;
    struct sending *last;
} outbox;

/* Both ends give the same label and round. */
typedef struct handoff {
    hp_group *group;
    int peer;
    const char *label;
    int64_t round;
} handoff;

/* Sends this worker's part in the background. */
void handoff_send(hp_ctx *c, outbox *mail, const handoff *to, tensor *t);

/* A new tensor, or NULL after an error. */
tensor *handoff_receive(hp_ctx *c, const handoff *from, hp_dtype dtype, const shape *of,
                        const hp_layout *layout);

/* Frees the sends that have ended, and waits for those of rounds before `round`. */
void handoff_await(hp_ctx *c, outbox *mail, int64_t round);
