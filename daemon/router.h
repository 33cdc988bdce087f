/* hpd's ZeroMQ ROUTER socket in a libuv loop. */
#pragma once

#include <uv.h>

#include "common/wire_socket.h"
#include "daemon/core/update.h"

typedef struct router router;

/* Called from the loop, never from within router_send. */
typedef struct router_handlers {
    /* `parts` is the header and its payloads. The handler may move them away. */
    void (*on_message)(void *user, peer_id peer, zmq_msg_t *parts, int count);
    void (*on_lost)(void *user, peer_id peer);
    void *user;
} router_handlers;

router *router_open(uv_loop_t *loop, const router_handlers *handlers, failure *why);

/* Logs the address that was bound, which tells the port of tcp://HOST:*. */
bool router_listen(router *self, const char *address, failure *why);

/* Never blocks. Copies `header` and shares `payload`, which may be NULL. */
void router_send(router *self, peer_id peer, packed header, zmq_msg_t *payload);

/* The loop's handles must have been closed first. */
void router_close(router *self);
