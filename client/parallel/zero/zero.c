/* Decides which gathered weights a worker keeps, and which it asks for ahead of their use. */
#include "parallel/pipeline/pipeline.h"
#include "parallel/zero/shards.h"

/* Looking ahead stops at a block, or once there is this much to hide a transfer behind. */
static const size_t ENOUGH_AHEAD_BYTES = 1 * MIB;

void shards_begin_pass(hp_ctx *c, shards *self, int stage, bool is_backward) {
    if (!self->is_awake && shards_stay_gathered(self->plan) && !c->mode.is_dry_run)
        shards_drop_outdated(c, self);
    self->is_awake = true;
    self->trace = &self->traces[stage == ALL_STAGES ? 0 : 1 + 2 * stage + is_backward];
    self->position = 0;
    self->current = NO_UNIT;
}

/* A pass that departs from the last one overwrites the rest of it. */
static void follow_trace(hp_ctx *c, shards *self) {
    trace *path = self->trace;
    if (self->position < path->count && path->units[self->position] == self->current) {
        self->position++;
        return;
    }
    int32_t *units =
        memory_make_room(c, path->units, self->position, &path->capacity, sizeof *units);
    if (!units)
        return;
    path->units = units;
    units[self->position++] = self->current;
    path->count = self->position;
}

static void want_nothing(shards *self) {
    for (int32_t i = 0; i < self->unit_count; i++)
        self->units[i].urgency = NOT_WANTED;
}

static void choose_wanted(shards *self) {
    want_nothing(self);
    size_t ahead = 0;
    for (size_t i = self->position; i < self->trace->count && ahead < ENOUGH_AHEAD_BYTES; i++) {
        unit *coming = &self->units[self->trace->units[i]];
        coming->urgency = WANTED_SOON;
        ahead += coming->is_block ? ENOUGH_AHEAD_BYTES : coming->bytes;
    }
    self->units[self->current].urgency = WANTED_NOW;
}

/* The last block outlasts what is not a block: it may go on after using a shared parameter, and the
 * model's last is the first that backward needs. */
static void drop_unwanted(hp_ctx *c, shards *self) {
    for (shard *weight = self->items; weight < self->items + self->count; weight++)
        if (self->units[weight->unit].urgency == NOT_WANTED && weight->unit != self->last_block)
            shard_drop_copy(c, weight);
}

static bool lacks_wanted(const shards *self) {
    for (const shard *weight = self->items; weight < self->items + self->count; weight++)
        if (shard_is_lacking(self, weight))
            return true;
    return false;
}

static void enter_unit(hp_ctx *c, shards *self, int32_t entered) {
    self->current = entered;
    if (self->units[entered].is_block)
        self->last_block = entered;
    follow_trace(c, self);
    choose_wanted(self);
    if (!shards_stay_gathered(self->plan))
        drop_unwanted(c, self);
    if (lacks_wanted(self))
        shards_meet(c, self, true);
}

storage *shards_gather(hp_ctx *c, shards *self, int64_t number) {
    const shard *weight = &self->items[number];
    if (weight->is_scalar)
        return weight->held->value->storage;
    if (weight->unit != self->current || !shard_is_fresh(weight))
        enter_unit(c, self, weight->unit);
    if (weight->arrival)
        group_await(c, self->group, weight->arrival);
    return ctx_ok(c) ? weight->copy : NULL;
}

void shards_end_pass(hp_ctx *c, shards *self) {
    want_nothing(self);
    while (shards_meet(c, self, false))
        continue;
}

void shards_rest(hp_ctx *c, shards *self) {
    if (self->first && !c->mode.is_dry_run && !group_await(c, self->group, NULL))
        job_drain_collectives(c);
    transfer_retire_all(c, self);
    for (shard *weight = self->items; weight < self->items + self->count; weight++) {
        if (!shards_stay_gathered(self->plan) || !ctx_ok(c))
            shard_drop_copy(c, weight);
        object_release(c, weight->grad);
        weight->grad = NULL;
        weight->is_expected = false;
    }
    self->last_block = NO_UNIT;
    self->sums = NULL;
    self->is_awake = false;
}
