/* The broker's part in an all-reduce, reduce or broadcast: reduces the members' chunks and sends
 * back the results. */
#pragma once

#include "common/wire/signature.h"
#include "daemon/net/router.h"

typedef struct summation summation;

typedef struct summation_config {
    router *sender;
    uint64_t communicator_id;
    const signature *call; /* these two must outlast it */
    const peer_id *peers;
    uint32_t members;
} summation_config;

/* Sets the grant's sizes so that the summation never holds more than `budget`, and *bytes to what
 * it may hold. NULL if no chunk is small enough. */
summation *summation_create(const summation_config *config, size_t budget, Hpd__Grant *grant,
                            size_t *bytes);
void summation_destroy(summation *self);

/* Moves the payloads in, and sends the result if they complete a chunk. False means that it cannot
 * go on; `why` then completes "rank 1 ...". */
bool summation_take_chunk(summation *self, const Hpd__Chunk *chunk, zmq_msg_t *payloads, int count,
                          failure *why);

bool summation_is_done(const summation *self);
