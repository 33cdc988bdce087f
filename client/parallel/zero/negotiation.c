/* Negotiates which all-gathers and reduce-scatters a ZeRO sharding group starts next, and keeps
 * gradients until then. */
#include "parallel/zero/negotiation.h"

/* Fewer bytes of gradients than this do not justify a negotiation of their own. */
static const size_t ENOUGH_GRADIENT_BYTES = 1 * MIB;

/* What a member says of one parameter. The all-reduce takes the maximum of each byte. */
typedef struct zero_request {
    uint8_t urgency;
    uint8_t awaits_gradient;
    uint8_t has_gradient;
} zero_request;

void zero_negotiation_init(hp_ctx *c, zero_negotiation *self, zero_transfers *transfers) {
    self->shards = transfers->shards;
    self->transfers = transfers;
    self->requests = memory_array(c, (size_t)self->shards->count + 1, sizeof *self->requests);
}

void zero_negotiation_destroy(hp_ctx *c, zero_negotiation *self) {
    memory_free(c, self->requests);
}

static bool all_reduce_requests(hp_ctx *c, zero_negotiation *self, const char *label) {
    hp_comm_options options = {sizeof options, .group = self->shards->group, .label = label};
    int64_t bytes = (self->shards->count + 1) * (int64_t)sizeof(zero_request);
    if (!c->mode.is_dry_run)
        hp_comm_all_reduce(c, self->requests, self->requests, bytes, HP_UINT8, HP_COMM_MAX,
                           &options);
    return ctx_ok(c);
}

void zero_negotiation_drop_outdated(hp_ctx *c, zero_negotiation *self) {
    zero_shards *shards = self->shards;
    for (int64_t i = 0; i < shards->count; i++) {
        bool is_current = sharded_parameter_has_current_copy(&shards->items[i]);
        self->requests[i] = (zero_request){.urgency = is_current ? NOT_WANTED : WANTED_SOON};
    }
    all_reduce_requests(c, self, "which shards have changed");
    for (int64_t i = 0; i < shards->count; i++)
        if (self->requests[i].urgency != NOT_WANTED)
            sharded_parameter_drop_copy(c, &shards->items[i]);
}

static bool exchange_requests(hp_ctx *c, zero_negotiation *self, bool goes_on) {
    const zero_shards *shards = self->shards;
    for (int64_t i = 0; i < shards->count; i++) {
        const sharded_parameter *weight = &shards->items[i];
        bool is_missing = zero_shards_is_missing(shards, weight);
        self->requests[i] = (zero_request){
            .urgency = is_missing ? shards->units[weight->unit].urgency : NOT_WANTED,
            .awaits_gradient = weight->is_expected && !weight->is_submitted,
            .has_gradient = weight->grad != NULL,
        };
    }
    self->requests[shards->count].urgency = goes_on;
    return all_reduce_requests(c, self, "which shards are needed next");
}

static void start_all_gathers(hp_ctx *c, zero_negotiation *self, uint8_t urgency) {
    zero_shards *shards = self->shards;
    for (int64_t i = 0; i < shards->count && ctx_ok(c); i++) {
        if (self->requests[i].urgency != urgency)
            continue;
        sharded_parameter *weight = &shards->items[i];
        bool keeps_copy =
            parallel_keeps_unsharded(shards->plan) || zero_shards_is_missing(shards, weight);
        zero_transfers_all_gather(c, self->transfers, weight, keeps_copy);
    }
}

/* Reduces the gradients that no member still awaits, from the last, as backward makes them. */
static void start_reduce_scatters(hp_ctx *c, zero_negotiation *self) {
    for (int64_t i = self->shards->count; i-- > 0 && ctx_ok(c);) {
        sharded_parameter *weight = &self->shards->items[i];
        if (!weight->is_expected || self->requests[i].awaits_gradient)
            continue;
        zero_transfers_reduce_scatter(c, self->transfers, weight, self->requests[i].has_gradient);
        object_release(c, weight->grad);
        weight->grad = NULL;
        weight->is_expected = false;
    }
    self->bytes_submitted = 0;
}

bool zero_negotiate(hp_ctx *c, zero_negotiation *self, bool goes_on) {
    if (!ctx_ok(c) || !exchange_requests(c, self, goes_on))
        return false;
    zero_transfers_retire(c, self->transfers);
    start_all_gathers(c, self, WANTED_NOW);
    start_all_gathers(c, self, WANTED_SOON);
    start_reduce_scatters(c, self);
    return ctx_ok(c) && self->requests[self->shards->count].urgency;
}

void zero_negotiation_expect_gradient(zero_negotiation *self, int64_t index, int64_t entry) {
    sharded_parameter *weight = &self->shards->items[index];
    weight->bucket_entry = entry;
    weight->is_expected = true;
    weight->is_submitted = false;
}

/* Under ZeRO 3 the negotiations that unshard for backward take the gradients along. Otherwise a
 * unit's gradients go when the first of the next unit comes. */
void zero_negotiation_submit_gradient(hp_ctx *c, zero_negotiation *self, int64_t index,
                                      tensor *grad) {
    sharded_parameter *weight = &self->shards->items[index];
    weight->is_submitted = true;
    if (!grad)
        return;
    bool ends_unit =
        weight->unit != self->unit_submitted && self->bytes_submitted >= ENOUGH_GRADIENT_BYTES;
    weight->grad = object_retain(grad);
    self->unit_submitted = weight->unit;
    self->bytes_submitted += tensor_local_bytes(grad);
    if (ends_unit)
        zero_negotiate(c, self, true);
}
