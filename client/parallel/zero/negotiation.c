/* The meetings of a sharding group, and the gradients that wait for the next one. */
#include "parallel/zero/shards.h"

/* Less than this is not worth a meeting of its own. */
static const size_t ENOUGH_GRADIENT_BYTES = 1 * MIB;

static bool share_reports(hp_ctx *c, shards *self, const char *label) {
    hp_comm_options options = {sizeof options, .group = self->group, .label = label};
    if (!c->mode.is_dry_run)
        hp_comm_all_reduce(c, self->reports, self->reports,
                           (self->count + 1) * (int64_t)sizeof(report), HP_UINT8, HP_COMM_MAX,
                           &options);
    return ctx_ok(c);
}

void shards_drop_outdated(hp_ctx *c, shards *self) {
    for (int64_t i = 0; i < self->count; i++)
        self->reports[i] =
            (report){.urgency = shard_is_fresh(&self->items[i]) ? NOT_WANTED : WANTED_SOON};
    share_reports(c, self, "which shards have changed");
    for (int64_t i = 0; i < self->count; i++)
        if (self->reports[i].urgency != NOT_WANTED)
            shard_drop_copy(c, &self->items[i]);
}

static bool exchange_reports(hp_ctx *c, shards *self, bool goes_on) {
    for (int64_t i = 0; i < self->count; i++) {
        const shard *weight = &self->items[i];
        self->reports[i] =
            (report){.urgency = shard_is_lacking(self, weight) ? self->units[weight->unit].urgency
                                                               : NOT_WANTED,
                     .awaits_gradient = weight->is_expected && !weight->is_handed_in,
                     .has_gradient = weight->grad != NULL};
    }
    self->reports[self->count].urgency = goes_on;
    return share_reports(c, self, "which shards are needed next");
}

static void start_gathers(hp_ctx *c, shards *self, uint8_t urgency) {
    for (int64_t i = 0; i < self->count && ctx_ok(c); i++)
        if (self->reports[i].urgency == urgency)
            transfer_gather(c, self, &self->items[i],
                            shards_stay_gathered(self->plan) ||
                                shard_is_lacking(self, &self->items[i]));
}

static void start_scatters(hp_ctx *c, shards *self) {
    for (int64_t i = self->count; i-- > 0 && ctx_ok(c);) {
        shard *weight = &self->items[i];
        if (!weight->is_expected || self->reports[i].awaits_gradient)
            continue;
        transfer_scatter(c, self, weight, self->reports[i].has_gradient);
        object_release(c, weight->grad);
        weight->grad = NULL;
        weight->is_expected = false;
    }
    self->bytes_handed_in = 0;
}

bool shards_meet(hp_ctx *c, shards *self, bool goes_on) {
    if (!ctx_ok(c) || !exchange_reports(c, self, goes_on))
        return false;
    transfer_retire_all(c, self);
    start_gathers(c, self, WANTED_NOW);
    start_gathers(c, self, WANTED_SOON);
    start_scatters(c, self);
    return ctx_ok(c) && self->reports[self->count].urgency;
}

void shards_begin_round(shards *self, const assignment *assigned, int64_t round, buckets *sums) {
    self->round = deal_round(assigned, round);
    self->terms = assigned->micro_batches;
    self->sums = sums;
}

void shards_expect(shards *self, int64_t number, int64_t entry) {
    shard *weight = &self->items[number];
    weight->entry = entry;
    weight->is_expected = true;
    weight->is_handed_in = false;
}

/* Where weights are gathered for backward, those meetings take the gradients along. Otherwise a
 * unit's go when the next unit's begin to come. */
void shards_hand_in(hp_ctx *c, shards *self, int64_t number, tensor *grad) {
    shard *weight = &self->items[number];
    weight->is_handed_in = true;
    if (!grad)
        return;
    bool ends_unit =
        weight->unit != self->unit_handed_in && self->bytes_handed_in >= ENOUGH_GRADIENT_BYTES;
    weight->grad = object_retain(grad);
    self->unit_handed_in = weight->unit;
    self->bytes_handed_in += tensor_local_bytes(grad);
    if (ends_unit)
        shards_meet(c, self, true);
}
