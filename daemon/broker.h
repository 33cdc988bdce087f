/* The broker route: keeps each job's current reduction, and watches that it moves. */
#pragma once

#include "daemon/core/core.h"
#include "daemon/router.h"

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

/* May move the payloads away. */
void broker_take(broker *self, peer_id peer, const Hpd__Request *request, zmq_msg_t *payloads,
                 int count, double now);

/* Drops the reductions of jobs that have ended, and reports those that are stuck. */
void broker_tick(broker *self, double now);
