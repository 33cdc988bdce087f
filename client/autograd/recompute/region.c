/* Activation checkpointing, the forward half: runs a recomputed block, traces its steps, and drops
 * the data of its saved tensors. */
#include "autograd/recompute/region.h"

#include "autograd/recompute/recomputation.h"

static void release_kept(hp_ctx *c, kept_tensor *list, int count) {
    for (int i = 0; list && i < count; i++) {
        saved_tensor_release(c, &list[i].saved);
        object_release(c, list[i].attributes);
    }
    memory_free(c, list);
}

static void finalize(hp_ctx *c, void *object_pointer) {
    region *self = object_pointer;
    for (size_t i = 0; i < self->step_count; i++)
        release_kept(c, self->steps[i].results, self->steps[i].result_count);
    release_kept(c, self->inputs, self->input_count);
    memory_free(c, self->steps);
    memory_free(c, self->slots);
    object_release(c, self->mode.path);
    object_release(c, self->mode.packing);
    object_release(c, self->block);
}

static void add_slot(hp_ctx *c, region *self, saved_tensor *place, bool is_result) {
    region_slot *slots =
        memory_make_room(c, self->slots, self->slot_count, &self->slot_capacity, sizeof *slots);
    if (!slots)
        return;
    self->slots = slots;
    place->hooks = object_retain(self);
    place->slot = self->slot_count++;
    slots[place->slot] = (region_slot){.place = place,
                                       .steps_needed = self->step_count + is_result,
                                       .fingerprint = trace_fingerprint(c, self, place->value)};
}

static void pack(hp_ctx *c, saved_tensor_hooks *hooks, saved_tensor *saved, const tensor *t,
                 bool is_result) {
    region *self = (region *)hooks;
    if (self->is_recomputing)
        recomputation_refill(c, self, t);
    else
        add_slot(c, self, saved, is_result);
}

static bool unpack(hp_ctx *c, saved_tensor_hooks *hooks) {
    return recomputation_run(c, (region *)hooks);
}

static void release_slot(saved_tensor_hooks *hooks, size_t slot) {
    ((region *)hooks)->slots[slot].place = NULL;
}

/* The block may depend on the data that it has read, so a recomputation has to compute that too. */
static void note_reads(const hp_ctx *c, region *self) {
    if (self->reads_seen != c->tensor->data_reads)
        self->last_read = self->step_count;
    self->reads_seen = c->tensor->data_reads;
}

/* Appends a step to the trace. NULL after an error. */
static trace_entry *log_step(hp_ctx *c, region *self, trace_entry taken) {
    note_reads(c, self);
    trace_entry *steps =
        memory_make_room(c, self->steps, self->step_count, &self->step_capacity, sizeof *steps);
    if (!steps)
        return NULL;
    self->steps = steps;
    steps[self->step_count] = taken;
    return &steps[self->step_count++];
}

static bool make_results(hp_ctx *c, trace_entry *logged, int64_t count, hp_retention retention) {
    logged->results = memory_array(c, (size_t)count, sizeof *logged->results);
    logged->result_count = (int)count;
    logged->is_skipped = retention != HP_RETENTION_RECOMPUTE;
    return logged->results != NULL;
}

static void keep_result(hp_ctx *c, const region *self, kept_tensor *place, const tensor *t,
                        hp_retention retention) {
    if (!t || !saved_tensor_hold(c, &place->saved, t))
        return;
    place->requires_grad = t->requires_grad;
    if (retention == HP_RETENTION_RECOMPUTE)
        saved_tensor_drop_data(c, &place->saved);
    else if (retention == HP_RETENTION_SWAP || self->mode.save_to == SAVE_TO_FILE)
        saved_tensor_offload(c, &place->saved);
}

hp_retention region_ask_policy(hp_ctx *c, const region *self, const char *name, int64_t bytes,
                               bool is_costly) {
    if (!self->options.policy)
        return HP_RETENTION_RECOMPUTE;
    hp_op_info asked = {sizeof asked, .name = name, .path = c->mode.path->text, .bytes = bytes,
                        .is_costly = is_costly};
    hp_retention answer = self->options.policy(self->options.policy_payload, &asked);
    if (answer == HP_RETENTION_RECOMPUTE || answer == HP_RETENTION_SAVE ||
        answer == HP_RETENTION_SWAP)
        return answer;
    ctx_set_error(c, HP_ERROR_ARGUMENT, "the policy answered %d, which is not an hp_retention",
                  answer);
    return HP_RETENTION_RECOMPUTE;
}

void region_log_op(hp_ctx *c, const op_call *call) {
    int64_t bytes = 0;
    for (int i = 0; i < call->output_count; i++)
        bytes += (int64_t)tensor_bytes(call->outputs[i]);
    bool is_view = call->input_count > 0 && call->inputs[0] &&
                   (call->outputs[0]->storage == call->inputs[0]->storage || !call->op->kernel);
    for (region *self = c->mode.region; self && ctx_ok(c); self = self->mode.region) {
        trace_entry *logged = log_step(c, self, trace_op(c, self, call));
        if (!logged || is_view)
            continue;
        hp_retention retention =
            region_ask_policy(c, self, call->op->name, bytes, call->op->is_costly);
        if (retention == HP_RETENTION_RECOMPUTE ||
            !make_results(c, logged, call->output_count, retention))
            continue;
        for (int i = 0; i < call->output_count; i++)
            keep_result(c, self, &logged->results[i], call->outputs[i], retention);
    }
}

void region_log_call(hp_ctx *c, const char *name, hp_retention retention, const hp_tensor *results,
                     int64_t count) {
    for (region *self = c->mode.region; self && ctx_ok(c); self = self->mode.region) {
        trace_entry *logged = log_step(c, self, trace_call(c, name));
        if (!logged || !make_results(c, logged, count, retention))
            return;
        for (int64_t i = 0; i < count; i++)
            keep_result(c, self, &logged->results[i], results[i] ? tensor_of(c, results[i]) : NULL,
                        retention);
    }
}

bool region_note_use(hp_ctx *c, const char *name, tensor *const *inputs, int input_count) {
    if (ctx_is_recomputing(c)) {
        trace_entry taken = trace_use(c, c->mode.region, name, inputs, input_count);
        recomputation_check_step(c, c->mode.region, &taken);
        return ctx_ok(c);
    }
    for (region *self = c->mode.region; self; self = self->mode.region)
        log_step(c, self, trace_use(c, self, name, inputs, input_count));
    return ctx_ok(c);
}

/* A saved result would no longer be what its op gave, so that op is recomputed after all. */
static void drop_saved_results(hp_ctx *c, const region *self, const storage *changed) {
    for (const trace_entry *logged = self->steps; logged < self->steps + self->step_count;
         logged++) {
        uint64_t output = changed->origin - logged->origin;
        for (int i = 0; logged->origin != 0 && output < (uint64_t)logged->result_count &&
                        logged->results && i < logged->result_count;
             i++)
            saved_tensor_drop_data(c, &logged->results[i].saved);
    }
}

/* A write to a tensor from outside is a side effect, which a recomputation leaves out. */
bool region_note_write(hp_ctx *c, const tensor *target, tensor *source) {
    if (ctx_is_recomputing(c))
        return region_note_use(c, "a write", &source, 1);
    for (region *self = c->mode.region; self; self = self->mode.region) {
        if (target->storage->serial < self->first_serial)
            continue;
        drop_saved_results(c, self, target->storage);
        log_step(c, self, trace_use(c, self, "a write", &source, 1));
    }
    return ctx_ok(c);
}

/* A draw that computes nothing takes no key, so it leaves later draws as they would have been. */
static uint64_t draw_key(hp_ctx *c) {
    bool computes = c->mode.default_device != &meta_device && !c->mode.is_dry_run;
    return computes ? random_next_key(c) : 0;
}

uint64_t region_random_key(hp_ctx *c) {
    region *self = c->mode.region;
    if (!self || (self->is_recomputing && self->options.fresh_random))
        return draw_key(c);
    trace_entry draw = trace_named(c, "a random draw");
    if (self->is_recomputing) {
        const trace_entry *logged = recomputation_match_step(c, self, &draw);
        return logged ? logged->sources_hash : 0;
    }
    draw.sources_hash = draw_key(c);
    for (; self; self = self->mode.region)
        if (!self->options.fresh_random)
            log_step(c, self, draw);
    return draw.sources_hash;
}

/* Saves the block's inputs as any tensor is saved, so that a region around this one can drop
 * them. */
static kept_tensor *save_inputs(hp_ctx *c, const hp_tensor *inputs, int count) {
    kept_tensor *saved = memory_array(c, (size_t)count, sizeof *saved);
    for (int i = 0; saved && i < count; i++) {
        const tensor *input = inputs[i] ? tensor_of(c, inputs[i]) : NULL;
        if (!input || !saved_tensor_save(c, &saved[i].saved, input, false))
            continue;
        saved[i].requires_grad = input->requires_grad;
        saved[i].attributes = object_retain(input->attributes);
    }
    return saved;
}

/* Drops the saved data. Until now the block could still run a backward of its own over it. */
static void end(hp_ctx *c, region *self) {
    note_reads(c, self);
    self->end_serial = c->tensor->storages_made + 1;
    self->hooks.can_unpack = true;
    for (size_t i = 0; i < self->slot_count; i++)
        if (self->slots[i].place)
            saved_tensor_evict(c, self->slots[i].place);
    for (size_t i = recomputation_count_steps(self); i < self->step_count; i++) {
        const trace_entry *unneeded = &self->steps[i];
        for (int k = 0; unneeded->results && k < unneeded->result_count; k++)
            if (unneeded->results[k].saved.value)
                saved_tensor_drop_data(c, &unneeded->results[k].saved);
    }
    if (self->mode.save_to != SAVE_TO_FILE)
        offload_flush(c);
}

void region_run(hp_ctx *c, closure *block, const hp_recompute_options *options,
                const hp_tensor *inputs, int input_count, hp_tensor *outputs, int output_count) {
    region *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return;
    self->hooks.pack = pack;
    self->hooks.unpack = unpack;
    self->hooks.release = release_slot;
    self->block = object_retain(block);
    self->options = *options;
    self->mode = c->mode;
    object_retain(self->mode.path);
    object_retain(self->mode.packing);
    self->inputs = save_inputs(c, inputs, input_count);
    self->input_count = input_count;
    self->output_count = output_count;
    self->first_serial = c->tensor->storages_made + 1;
    self->end_serial = UINT64_MAX;
    self->reads_seen = c->tensor->data_reads;
    bool is_plain = hp_ctx_is_replaying(c);
    c->mode.region = is_plain ? c->mode.region : self;
    c->mode.saved_tensor_hooks = &self->hooks;
    c->mode.save_to = is_plain ? SAVE_TO_MEMORY : SAVE_TO_HOOKS;
    closure_run(c, block, inputs, input_count, outputs, output_count);
    c->mode = self->mode;
    end(c, self);
    object_release(c, self);
}
