/* Unshards parameters for ZeRO (FSDP): decides which to all-gather now, which to prefetch, and
 * which to reshard. */
#include "parallel/zero/zero.h"

#include "comm/job/job.h"

enum { NO_UNIT = -1 };

/* Prefetching stops after a block, or once there is this much to hide a transfer behind. */
static const size_t PREFETCH_BYTES = 1 * MIB;

static void finalize(hp_ctx *c, void *object_pointer) {
    zero_state *self = object_pointer;
    zero_shards_destroy(c, &self->shards);
    zero_negotiation_destroy(c, &self->negotiation);
    for (size_t i = 0; i < COUNT_OF(self->orders); i++)
        memory_free(c, self->orders[i].units);
}

zero_state *zero_create(hp_ctx *c, const parallel_plan *plan) {
    hp_mesh *mesh = parallel_select_mesh(c, plan, plan->tensor_axes, plan->sharding_axes);
    zero_state *self = mesh ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->last_block = NO_UNIT;
    self->transfers.shards = &self->shards;
    zero_shards_init(c, &self->shards, plan, mesh);
    zero_negotiation_init(c, &self->negotiation, &self->transfers);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

void zero_begin_pass(hp_ctx *c, zero_state *self, int stage, bool is_backward) {
    if (!self->has_open_passes && parallel_keeps_unsharded(self->shards.plan) &&
        !c->mode.is_dry_run)
        zero_negotiation_drop_outdated(c, &self->negotiation);
    self->has_open_passes = true;
    self->order = &self->orders[stage == ALL_STAGES ? 0 : 1 + 2 * stage + is_backward];
    self->position = 0;
    self->current_unit = NO_UNIT;
}

/* Notes the current unit in the pass's order. A pass that departs from the recorded order discards
 * the rest of it. */
static void record_order(hp_ctx *c, zero_state *self) {
    unshard_order *order = self->order;
    if (self->position < order->count && order->units[self->position] == self->current_unit) {
        self->position++;
        return;
    }
    int32_t *units =
        memory_make_room(c, order->units, self->position, &order->capacity, sizeof *units);
    if (!units)
        return;
    order->units = units;
    units[self->position++] = self->current_unit;
    order->count = self->position;
}

static void want_nothing(zero_shards *shards) {
    for (int32_t i = 0; i < shards->unit_count; i++)
        shards->units[i].urgency = NOT_WANTED;
}

/* Wants the current unit now, and for prefetching the next ones in the recorded order. */
static void choose_wanted(zero_state *self) {
    want_nothing(&self->shards);
    size_t ahead = 0;
    for (size_t i = self->position; i < self->order->count && ahead < PREFETCH_BYTES; i++) {
        zero_unit *coming = &self->shards.units[self->order->units[i]];
        coming->urgency = WANTED_SOON;
        ahead += coming->is_block ? PREFETCH_BYTES : coming->bytes;
    }
    self->shards.units[self->current_unit].urgency = WANTED_NOW;
}

/* The latest block stays unsharded until the next block. It may go on after using a shared
 * parameter, and the model's last block is the first that backward needs. */
static void reshard_unwanted(hp_ctx *c, zero_state *self) {
    for (int64_t i = 0; i < self->shards.count; i++) {
        int32_t unit = self->shards.items[i].unit;
        if (self->shards.units[unit].urgency == NOT_WANTED && unit != self->last_block)
            sharded_parameter_drop_copy(c, &self->shards.items[i]);
    }
}

static bool is_any_missing(const zero_shards *shards) {
    for (int64_t i = 0; i < shards->count; i++)
        if (zero_shards_is_missing(shards, &shards->items[i]))
            return true;
    return false;
}

static void enter_unit(hp_ctx *c, zero_state *self, int32_t entered) {
    self->current_unit = entered;
    if (self->shards.units[entered].is_block)
        self->last_block = entered;
    record_order(c, self);
    choose_wanted(self);
    if (!parallel_keeps_unsharded(self->shards.plan))
        reshard_unwanted(c, self);
    if (is_any_missing(&self->shards))
        zero_negotiate(c, &self->negotiation, true);
}

storage *zero_unshard(hp_ctx *c, zero_state *self, int64_t index) {
    const sharded_parameter *weight = &self->shards.items[index];
    if (weight->is_replicated)
        return weight->param->value->storage;
    if (weight->unit != self->current_unit || !sharded_parameter_has_current_copy(weight))
        enter_unit(c, self, weight->unit);
    if (weight->all_gather)
        zero_transfers_await(c, &self->transfers, weight->all_gather);
    return ctx_ok(c) ? weight->copy : NULL;
}

void zero_end_pass(hp_ctx *c, zero_state *self) {
    want_nothing(&self->shards);
    while (zero_negotiate(c, &self->negotiation, false))
        continue;
}

void zero_finish_passes(hp_ctx *c, zero_state *self) {
    if (self->transfers.first && !c->mode.is_dry_run && !group_wait(c, self->shards.group, NULL))
        job_drain_collectives(c);
    zero_transfers_retire(c, &self->transfers);
    for (int64_t i = 0; i < self->shards.count; i++) {
        sharded_parameter *weight = &self->shards.items[i];
        if (!parallel_keeps_unsharded(self->shards.plan) || !ctx_ok(c))
            sharded_parameter_drop_copy(c, weight);
        object_release(c, weight->grad);
        weight->grad = NULL;
        weight->is_expected = false;
    }
    self->last_block = NO_UNIT;
    self->transfers.buckets = NULL;
    self->has_open_passes = false;
}
