/* hpd's core and broker without a socket or a disk, and what a few clients have heard from them. */
#pragma once

#include "daemon/broker/broker.h"

enum { STAGE_CLIENTS = 4 };

typedef struct stage_client {
    uint64_t requests;
    Hpd__RankSlot rank_slot;
    Hpd__GenerationId generation;
    uint64_t commits;
    uint64_t steps_done;
} stage_client;

typedef struct stage {
    core *core;
    broker *broker;
    list writes; /* all that there have been, in order */
    uint64_t epoch;
    uint64_t identity;
    double now;
    stage_client clients[STAGE_CLIENTS]; /* client i is peer i + 1 */
} stage;

void stage_open(stage *self);
void stage_close(stage *self);

void stage_step(stage *self, const core_event *event);

/* Requires that the new core can read all that the old ones have stored. */
void stage_restart(stage *self, bool loses_state);
