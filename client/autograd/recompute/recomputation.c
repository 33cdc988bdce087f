/* Recomputation: runs a checkpointed block again during backward, and checks it against its trace.
 *
 * C cannot unwind a callback, so the block always runs to its end, on meta tensors once backward
 * has what it needs. */
#include "autograd/recompute/recomputation.h"

#include <string.h>

#include "autograd/sharding/sharded_op.h"

#define ANOTHER_PATH "the recomputation took another path: "

size_t recomputation_count_steps(const region *self) {
    size_t steps_to_compute = self->last_read;
    for (const region_slot *saved = self->slots; saved < self->slots + self->slot_count; saved++)
        if (saved->place && !saved_tensor_has_data(saved->place) &&
            saved->steps_needed > steps_to_compute)
            steps_to_compute = saved->steps_needed;
    return steps_to_compute;
}

/* Whether every saved tensor that backward needs has been refilled. */
static bool is_complete(const region *self) {
    return self->slots_seen >= self->slots_wanted;
}

static phrase describe(const trace_entry *taken) {
    if (taken->result.dtype == HP_NO_DTYPE)
        return phrase_format("%s", taken->name);
    return phrase_format("%s (giving %s %s)", taken->name, dtype_name(taken->result.dtype),
                         shape_describe(&taken->result.shape).text);
}

static phrase describe_next(const region *self) {
    return self->cursor < self->step_count ? describe(&self->steps[self->cursor])
                                           : phrase_format("nothing more");
}

trace_entry *recomputation_match_step(hp_ctx *c, region *self, const trace_entry *taken) {
    size_t end = is_complete(self) ? self->step_count : self->cursor + 1;
    for (size_t i = self->cursor; i < end && i < self->step_count; i++) {
        if (self->steps[i].name_hash != taken->name_hash)
            continue;
        self->cursor = i + 1;
        return &self->steps[i];
    }
    if (!is_complete(self))
        ctx_set_error(c, HP_ERROR_STATE, ANOTHER_PATH "it ran %s where the forward ran %s",
                      describe(taken).text, describe_next(self).text);
    return NULL;
}

static bool check_operands(hp_ctx *c, const trace_entry *taken, const trace_entry *logged) {
    if (taken->shapes_hash != logged->shapes_hash)
        return CTX_FAIL(
            c, HP_ERROR_STATE,
            ANOTHER_PATH
            "it ran %s, but with other shapes, dtypes or needs for gradients than the forward's %s",
            describe(taken).text, describe(logged).text);
    return taken->sources_hash == logged->sources_hash ||
           CTX_FAIL(c, HP_ERROR_STATE,
                    "an input is not what it was in the forward: it is another tensor or number, "
                    "or was changed in place");
}

static bool take_saved_results(hp_ctx *c, const op_call *call, trace_entry *logged) {
    for (int i = 0; i < call->output_count; i++) {
        tensor *saved = saved_tensor_unpack(c, &logged->results[i].saved, "its output", i);
        if (!saved)
            return false;
        call->outputs[i]->storage = object_retain(saved->storage);
        call->outputs[i]->offset = saved->offset;
        memcpy(call->outputs[i]->strides, saved->strides, sizeof saved->strides);
        object_release(c, saved);
    }
    return true;
}

trace_entry *recomputation_check_step(hp_ctx *c, region *self, const trace_entry *taken) {
    trace_entry *logged = recomputation_match_step(c, self, taken);
    return !logged || is_complete(self) || check_operands(c, taken, logged) ? logged : NULL;
}

bool recomputation_compute_op(hp_ctx *c, region *self, const op_call *call) {
    trace_entry taken = trace_op(c, self, call);
    bool is_needed = self->cursor < self->steps_to_compute;
    trace_entry *logged = recomputation_check_step(c, self, &taken);
    if (!ctx_ok(c) || call->outputs[0]->storage)
        return ctx_ok(c); /* the outputs are views */
    if (is_needed && logged && logged->is_skipped && logged->shapes_hash == taken.shapes_hash &&
        saved_tensor_has_data(&logged->results[0].saved))
        return take_saved_results(c, call, logged);
    uint64_t earlier_births = c->tensor->storages_made;
    double received = c->tensor->bytes_received;
    if (!op_compute(c, call, is_needed ? op_device(c, call) : &meta_device))
        return false;
    if (!is_needed)
        c->tensor->bytes_received = received; /* nothing was received on meta */
    /* An op on DTensors may turn out to give views. */
    for (int i = 0; logged && i < call->output_count; i++) {
        storage *made = call->outputs[i]->storage;
        if (made && made->origin > earlier_births)
            made->origin = logged->origin + (uint64_t)i;
    }
    return true;
}

void recomputation_refill(hp_ctx *c, region *self, const tensor *t) {
    if (is_complete(self))
        return;
    saved_tensor *place = self->slots[self->slots_seen].place;
    if (trace_fingerprint(c, self, t) != self->slots[self->slots_seen].fingerprint) {
        ctx_set_error(c, HP_ERROR_STATE,
                      ANOTHER_PATH "it saved another tensor for backward than the forward did "
                                   "(%s); a wrapper inside the block may have changed",
                      tensor_summary(t).text);
        return;
    }
    tensor *refill = place && !saved_tensor_has_data(place) ? tensor_alias(c, t) : NULL;
    self->slots_seen++;
    if (!refill)
        return;
    object_release(c, place->value);
    place->value = refill;
    /* To the recomputation of a block inside this one, it has to be the tensor that its forward
     * read. */
    if (!storage_predates_recomputation(c, refill->storage))
        refill->storage->serial = place->serial;
}

static tensor *alias_on_meta(hp_ctx *c, const tensor *description) {
    tensor *on_meta = tensor_alias(c, description);
    if (on_meta)
        tensor_allocate(c, on_meta, &meta_device);
    return on_meta;
}

hp_tensor recomputation_restore(hp_ctx *c, kept_tensor *given, const char *role, int number) {
    saved_tensor *from = &given->saved;
    if (!from->value)
        return NULL;
    tensor *fetched = saved_tensor_has_data(from) || from->hooks
                          ? saved_tensor_unpack(c, from, role, number)
                          : alias_on_meta(c, from->value);
    tensor *leaf = fetched && ctx_ok(c) ? tensor_alias(c, fetched) : NULL;
    object_release(c, fetched);
    if (leaf) {
        leaf->requires_grad = given->requires_grad;
        leaf->attributes = object_retain(given->attributes);
    }
    return scope_adopt(c, leaf);
}

typedef void saved_tensor_action(hp_ctx *c, saved_tensor *saved);

static void for_each_kept(hp_ctx *c, region *self, saved_tensor_action *action) {
    for (int i = 0; i < self->input_count; i++)
        if (self->inputs[i].saved.offloaded)
            action(c, &self->inputs[i].saved);
    for (const trace_entry *logged = self->steps; logged < self->steps + self->step_count; logged++)
        for (int i = 0; logged->results && i < logged->result_count; i++)
            if (logged->results[i].saved.offloaded)
                action(c, &logged->results[i].saved);
}

static void prefetch(hp_ctx *c, saved_tensor *swapped) {
    offload_prefetch(c, swapped->offloaded);
}

/* Rewinds the trace, and restores the modes of the forward. */
static void begin(hp_ctx *c, region *self) {
    self->is_recomputing = true;
    self->cursor = 0;
    self->slots_seen = 0;
    self->steps_to_compute = recomputation_count_steps(self);
    self->slots_wanted = 0;
    for (size_t i = 0; i < self->slot_count; i++)
        if (self->slots[i].place && !saved_tensor_has_data(self->slots[i].place))
            self->slots_wanted = i + 1;
    c->mode = (ctx_mode){
        .path = self->mode.path,
        .enclosing_op = "recompute",
        .grad_enabled = true,
        .detects_anomalies = self->mode.detects_anomalies,
        .autocast_enabled = self->mode.autocast_enabled,
        .default_device = self->mode.default_device,
        .is_dry_run = self->mode.is_dry_run,
        .is_tensor_parallel = self->mode.is_tensor_parallel,
        .packing = self->mode.packing,
        .init = {.depth = c->mode.init.depth},
        .region = self,
        .save_to = SAVE_TO_HOOKS,
        .saved_tensor_hooks = &self->hooks,
        .first_recomputed_serial = c->tensor->storages_made + 1,
    };
}

bool recomputation_run(hp_ctx *c, region *self) {
    ctx_mode outer = c->mode;
    random_state random = c->random;
    hp_tensor inputs[OP_MAX_OPERANDS];
    hp_tensor outputs[OP_MAX_OPERANDS];
    scope opened = scope_open(c);
    c->mode.path = self->mode.path;
    c->mode.enclosing_op = "recompute";
    for_each_kept(c, self, prefetch);
    for (int i = 0; i < self->input_count; i++)
        inputs[i] = recomputation_restore(c, &self->inputs[i], "its input", i);
    begin(c, self);
    closure_run(c, self->block, inputs, self->input_count, outputs, self->output_count);
    if (!is_complete(self) && self->cursor < self->step_count)
        ctx_set_error(c, HP_ERROR_STATE, ANOTHER_PATH "it ended where the forward ran %s",
                      describe_next(self).text);
    else if (!is_complete(self))
        ctx_set_error(
            c, HP_ERROR_STATE,
            ANOTHER_PATH
            "it saved less than the forward did; a wrapper inside the block may have changed");
    self->is_recomputing = false;
    scope_close(c, opened);
    for_each_kept(c, self, saved_tensor_evict);
    c->random = random;
    c->mode = outer;
    return ctx_ok(c);
}
