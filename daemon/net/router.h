/* hpd's ZeroMQ ROUTER socket in a libuv loop. */
#pragma once

#include <uv.h>

#include "common/wire/socket.h"
#include "daemon/auth/policy.h"

typedef struct router router;

/* The router's callbacks. They are called from the loop, never from within router_send. */
typedef struct router_handlers {
    zap_judge *on_caller;
    /* `credential` is what on_caller gave the peer. `parts` is the header and its payloads, and the
     * handler may move the payloads away. */
    void (*on_message)(void *user, peer_id peer, const char *credential, zmq_msg_t *parts,
                       int count);
    void (*on_lost)(void *user, peer_id peer);
    void *user;
} router_handlers;

router *router_open(uv_loop_t *loop, const router_handlers *handlers, failure *why);

/* Binds an endpoint. It logs the address that was bound, which tells the port of tcp://HOST:*. */
bool router_listen(router *self, const char *address, const policy *rules, failure *why);

/* The open connections, also those that are yet to be admitted. */
int64_t router_count_connections(const router *self);

/* Sends without blocking. It copies `header` and shares `payload`, which may be NULL. */
void router_send(router *self, peer_id peer, packed header, zmq_msg_t *payload);

/* Sends a Refusal. */
void router_refuse(router *self, peer_id peer, uint64_t request_id, const char *reason);

/* Frees the router. The loop's handles must have been closed first. */
void router_close(router *self);
