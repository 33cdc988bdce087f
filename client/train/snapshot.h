/* What a program may change between steps, and a rollback cannot make it change again: the settings
 * of the optimizer's groups, and the buffers. */
#pragma once

#include "optim/optimizer.h"

/* All are doubles of 0 or more, so that workers can pool them by taking the largest. */
typedef struct slot_settings {
    double learning_rate;
    double weight_decay;
    double trains;
} slot_settings;

slot_settings slot_settings_of(const optimizer_slot *slot);
void slot_settings_apply(slot_settings self, optimizer_slot *slot);

/* The settings with which the program has asked for the step after one to which the job may go
 * back. A rollback takes that step at once, so the program gets no chance to set them. */
typedef struct anchor {
    int64_t steps_done; /* -1 until it is set */
    slot_settings slots[];
} anchor;

size_t anchor_bytes(const hp_optimizer *optimizer);

/* For memory_free; NULL after an error. */
anchor *anchor_create(hp_ctx *c, const hp_optimizer *optimizer);

void anchor_set(anchor *self, const hp_optimizer *optimizer);

/* Does nothing unless the optimizer is at the anchor's step. */
void anchor_apply(const anchor *self, hp_optimizer *optimizer);

/* Of the settings and the buffers. */
uint64_t anchor_hash_changeable(hp_ctx *c, const hp_optimizer *optimizer);

/* A number that changes when either does, and takes no pass over the buffers' values. */
uint64_t anchor_version_changeable(hp_ctx *c, const hp_optimizer *optimizer);

/* A copy of both. A follower's program changes them as the others' did before it got their state,
 * which has to be undone. All zeros is empty. */
typedef struct keepsake {
    anchor *settings; /* unset if it keeps only the buffers */
    tensor **buffers;
    size_t count;
} keepsake;

bool keepsake_take(hp_ctx *c, keepsake *self, const hp_optimizer *optimizer, bool with_settings);

/* Puts back what it has, unless `optimizer` is NULL, and empties it. */
void keepsake_return(hp_ctx *c, keepsake *self, hp_optimizer *optimizer);
