/* Snapshots of the mutable state: what a program may change between steps, and a rollback cannot
 * make it change again. That is the settings of the optimizer's groups, and the model's buffers. */
#pragma once

#include "optim/optimizer.h"

/* The settings of one parameter. All are doubles of 0 or more, so that an all-reduce of the maximum
 * can pool them. */
typedef struct slot_settings {
    double learning_rate;
    double weight_decay;
    double trains;
} slot_settings;

slot_settings slot_settings_of(const optimizer_slot *slot);
void slot_settings_apply(slot_settings self, optimizer_slot *slot);

/* The settings with which the program has asked for the step after one to which the job may go
 * back. A rollback takes that step at once, so the program gets no chance to set them. */
typedef struct settings_snapshot {
    int64_t steps_done; /* -1 until it is taken */
    slot_settings slots[];
} settings_snapshot;

size_t settings_snapshot_bytes(const hp_optimizer *optimizer);

/* For memory_free; NULL after an error. */
settings_snapshot *settings_snapshot_create(hp_ctx *c, const hp_optimizer *optimizer);

void settings_snapshot_take(settings_snapshot *self, const hp_optimizer *optimizer);

/* Does nothing unless the optimizer is at the snapshot's step. */
void settings_snapshot_apply(const settings_snapshot *self, hp_optimizer *optimizer);

/* A hash of the settings and the buffers' values. */
uint64_t mutable_state_hash(hp_ctx *c, const hp_optimizer *optimizer);

/* A number that changes when a setting or a buffer does, and takes no pass over the values. */
uint64_t mutable_state_version(hp_ctx *c, const hp_optimizer *optimizer);

/* A copy of the settings and the buffers. A follower's program changes them as the others' did
 * before it got their state, which has to be undone. All zeros is empty. */
typedef struct model_snapshot {
    settings_snapshot *settings; /* not taken if it keeps only the buffers */
    tensor **buffers;
    size_t count;
} model_snapshot;

bool model_snapshot_take(hp_ctx *c, model_snapshot *self, const hp_optimizer *optimizer,
                         bool with_settings);

/* Puts back what the snapshot has, unless `optimizer` is NULL, and empties it. */
void model_snapshot_restore(hp_ctx *c, model_snapshot *self, hp_optimizer *optimizer);
