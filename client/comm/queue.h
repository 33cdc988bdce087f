/* Runs collectives in the background, in the order that they were started. */
#pragma once

#include "comm/route.h"

typedef struct queue queue;

/* Takes over the route, also if it fails. NULL with `why`. */
queue *queue_open(route *carrier, failure *why);

/* Nothing may be pending. */
void queue_close(queue *self);

/* The call and its buffers belong to the queue until queue_drain returns. */
void queue_start(queue *self, collective *call);

/* Waits for all that was started. After one call has failed, no later one runs. */
bool queue_drain(queue *self, failure *why);
