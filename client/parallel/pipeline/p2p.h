/* Point-to-point sends and receives of tensors between pipeline stages. In a dry run nothing is
 * sent. A GPU's tensors go by way of host memory, so a send waits for the GPU. */
#pragma once

#include "hp/collectives.h"
#include "tensor/tensor.h"

/* The sends that may still be running. All zeros is an empty list. */
typedef struct p2p_sends {
    struct pending_send *first;
    struct pending_send *last;
} p2p_sends;

/* The way to a neighbouring stage for one micro-batch. Both ends give the same label and round. */
typedef struct p2p_channel {
    hp_group *group;
    int peer;
    const char *label;
    int64_t round;
} p2p_channel;

/* Sends this worker's part of a tensor in the background, like PyTorch's isend. */
void p2p_send(hp_ctx *c, p2p_sends *sends, const p2p_channel *to, tensor *t);

/* Blocks until the tensor has come. Returns a new reference to it on `where`, or NULL after an
 * error. */
tensor *p2p_receive(hp_ctx *c, const p2p_channel *from, hp_dtype dtype, const shape *of,
                    const hp_layout *layout, const device *where);

/* A tensor that may still be on its way. All zeros stands for none. */
typedef struct p2p_receipt {
    hp_work *work;
    tensor *contents;
    const device *destination; /* where the contents have yet to go, or NULL */
} p2p_receipt;

/* Receives in the background, like PyTorch's irecv. p2p_finish_receive has to follow. */
p2p_receipt p2p_start_receive(hp_ctx *c, const p2p_channel *from, hp_dtype dtype, const shape *of,
                              const hp_layout *layout, const device *where);

/* Waits for the tensor, empties the receipt, and hands over its reference. NULL if the receipt is
 * empty, and after an error. */
tensor *p2p_finish_receive(hp_ctx *c, p2p_receipt *self);

/* Fills a row-major tensor, on any device, with that of the member `root` of the options' group. */
void p2p_broadcast(hp_ctx *c, const tensor *t, int root, const hp_comm_options *options);

/* Frees the sends that have ended, and waits for those of rounds before `round`. */
void p2p_wait(hp_ctx *c, p2p_sends *sends, int64_t round);
