/* Logs an episode as one step, which comes after any steps inside it. */
#include "autograd/recompute/opaque_call.h"

#include "autograd/recompute/region.h"

static bool is_skipped_next(const region *replayed, const step *call) {
    const step *next =
        replayed->cursor < replayed->step_count ? &replayed->steps[replayed->cursor] : NULL;
    return next && next->identity == call->identity && next->is_skipped;
}

static bool give_results(hp_ctx *c, step *logged, hp_tensor *results, int64_t count) {
    if (!logged || logged->result_count != count)
        return false;
    for (int i = 0; i < count; i++)
        results[i] = replay_give(c, &logged->results[i], logged->name, -1);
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
    step call = step_at_site(c, name);
    if (is_skipped_next(c->mode.region, &call))
        give_results(c, replay_match(c, c->mode.region, &call), results, count);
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
    step call = step_at_site(c, name);
    bool is_spared = within->cursor >= within->horizon || is_skipped_next(within, &call);
    if (is_spared && give_results(c, replay_match(c, within, &call), results, count))
        return false;
    enter(c, self, name, HP_RETENTION_RECOMPUTE);
    return true;
}

void opaque_call_leave(hp_ctx *c, const opaque_call *self, const hp_tensor *results,
                       int64_t count) {
    c->mode = self->outer;
    c->tensor->data_reads = self->reads; /* an episode that runs again has all its inputs */
    if (hp_ctx_is_replaying(c)) {
        step call = step_at_site(c, self->name);
        replay_match(c, c->mode.region, &call);
    } else {
        region_log_call(c, self->name, self->retention, results, count);
    }
}
