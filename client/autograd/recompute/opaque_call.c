/* Traces an opaque call as one step, which comes after any steps inside it. */
#include "autograd/recompute/opaque_call.h"

#include "autograd/recompute/recomputation.h"

static bool is_skipped_next(const region *recomputed, const trace_entry *call) {
    const trace_entry *next =
        recomputed->cursor < recomputed->step_count ? &recomputed->steps[recomputed->cursor] : NULL;
    return next && next->name_hash == call->name_hash && next->is_skipped;
}

static bool give_results(hp_ctx *c, trace_entry *logged, hp_tensor *results, int64_t count) {
    if (!logged || logged->result_count != count)
        return false;
    for (int i = 0; i < count; i++)
        results[i] = recomputation_restore(c, &logged->results[i], logged->name, -1);
    return true;
}

static void enter(hp_ctx *c, opaque_call *self, const char *name, hp_retention retention) {
    *self = (opaque_call){
        .name = name, .retention = retention, .outer = c->mode, .reads = c->tensor->data_reads};
    if (retention == HP_RETENTION_RECOMPUTE)
        return;
    c->mode.region = NULL;
    if (c->mode.save_to == SAVE_TO_HOOKS)
        c->mode.save_to = SAVE_TO_MEMORY;
}

bool opaque_call_enter_once(hp_ctx *c, opaque_call *self, const char *name, hp_tensor *results,
                            int64_t count) {
    if (!hp_ctx_is_replaying(c)) {
        enter(c, self, name, HP_RETENTION_SAVE);
        return true;
    }
    for (int64_t i = 0; i < count; i++)
        results[i] = NULL;
    trace_entry call = trace_call(c, name);
    if (is_skipped_next(c->mode.region, &call))
        give_results(c, recomputation_match_step(c, c->mode.region, &call), results, count);
    return false;
}

bool opaque_call_enter_op(hp_ctx *c, opaque_call *self, const char *name, hp_tensor *results,
                          int64_t count) {
    region *within = c->mode.region;
    if (!hp_ctx_is_replaying(c)) {
        enter(c, self, name,
              within ? region_ask_policy(c, within, name, 0, false) : HP_RETENTION_RECOMPUTE);
        return true;
    }
    trace_entry call = trace_call(c, name);
    bool is_spared = within->cursor >= within->steps_to_compute || is_skipped_next(within, &call);
    if (is_spared && give_results(c, recomputation_match_step(c, within, &call), results, count))
        return false;
    enter(c, self, name, HP_RETENTION_RECOMPUTE);
    return true;
}

void opaque_call_leave(hp_ctx *c, const opaque_call *self, const hp_tensor *results,
                       int64_t count) {
    c->mode = self->outer;
    c->tensor->data_reads = self->reads; /* a call that runs again has all its inputs */
    if (hp_ctx_is_replaying(c)) {
        trace_entry call = trace_call(c, self->name);
        recomputation_match_step(c, c->mode.region, &call);
    } else {
        region_log_call(c, self->name, self->retention, results, count);
    }
}
