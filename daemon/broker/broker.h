/* The broker route: keeps the collective calls that are open. Their deadlines are the core's. */
#pragma once

#include "daemon/core/core.h"
#include "daemon/net/router.h"

typedef struct broker broker;

typedef struct broker_config {
    const core *core;
    router *router;
    size_t memory_per_job;
    void (*on_fault)(void *user, uint64_t job, const char *reason);
    void *user;
} broker_config;

broker *broker_create(const broker_config *config);
void broker_destroy(broker *self);

/* Whether a request is for the broker rather than the core. */
bool broker_serves(const Hpd__Request *request);

/* Serves a request for which broker_serves is true. It may move the payloads away. */
void broker_take(broker *self, peer_id peer, const principal *caller, const Hpd__Request *request,
                 zmq_msg_t *payloads, int count);

/* Drops the calls of generations that are over. */
void broker_tick(broker *self);
