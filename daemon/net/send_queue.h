/* Sends on a ROUTER socket without ever blocking, dropping or reordering. What a slow peer cannot
 * take waits here, up to a limit. */
#pragma once

#include "common/wire/socket.h"
#include "daemon/core/state/update.h"

/* A queue begins with only `socket` set. */
typedef struct send_queue {
    void *socket;
    list backlogs; /* one for each peer that is behind */
    list lost;     /* peer_ids found to be gone or hopelessly behind, for the owner to take */
} send_queue;

/* The peer that a ROUTER's id frame names, or 0 if the client chose its own id. */
peer_id send_queue_peer(zmq_msg_t *id_frame);

/* Sends or queues a message. It copies `header`, and shares `payload`, which may be NULL. */
void send_queue_send(send_queue *self, peer_id peer, packed header, zmq_msg_t *payload);

/* Tries the backlogs again. */
void send_queue_flush(send_queue *self);

void send_queue_clear(send_queue *self);
