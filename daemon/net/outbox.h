/* Sends on a ROUTER socket without ever blocking, dropping or reordering. What a slow peer cannot
 * take waits here, up to a limit. */
#pragma once

#include "common/wire/socket.h"
#include "daemon/core/state/update.h"

/* Start with only `socket` set. */
typedef struct outbox {
    void *socket;
    list backlogs; /* one for each peer that is behind */
    list lost;     /* peer_ids found to be gone or hopelessly behind, for the owner to take */
} outbox;

/* The peer that a ROUTER's id frame names, or 0 if the client chose its own id. */
peer_id outbox_peer(zmq_msg_t *id_frame);

/* Copies `header`. Shares `payload`, which may be NULL. */
void outbox_send(outbox *self, peer_id peer, packed header, zmq_msg_t *payload);

/* Tries the backlogs again. */
void outbox_flush(outbox *self);

void outbox_clear(outbox *self);
