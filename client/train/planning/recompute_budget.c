/* Chooses which blocks to recompute (activation checkpointing) so that the activations fit a
 * budget, by trying choices in dry runs. */
#include <inttypes.h>

#include "optim/optimizer.h"
#include "runtime/sized.h"
#include "train/planning/estimate.h"

typedef struct budget_search {
    hp_training_plan plan;
    int64_t budget;
    module_matches blocks;
    wrapper *full;
    wrapper *selective;
    int64_t wrappable; /* the blocks from here on are left alone */
    hp_recompute_choice choice;
} budget_search;

/* Wraps the blocks as the current choice says. The first blocks gain most, since the last is
 * recomputed while all the others still hold their activations. */
static void apply(hp_ctx *c, const budget_search *self) {
    for (int64_t i = 0; i < self->choice.modules; i++) {
        int64_t wrapped = min_i64(self->choice.full + self->choice.selective, self->wrappable);
        wrapper *lighter = i < wrapped ? self->selective : NULL;
        module_set_wrapper(c, self->blocks.modules[i],
                           i < self->choice.full ? self->full : lighter);
    }
}

static int64_t measure(hp_ctx *c, const budget_search *self) {
    apply(c, self);
    return estimate_activations(c, &self->plan);
}

/* Lowers *count, with which the activations fit, as far as they still do. */
static void minimize(hp_ctx *c, budget_search *self, int64_t *count) {
    int64_t too_few = -1;
    int64_t enough = *count;
    while (enough - too_few > 1) {
        *count = too_few < 0 ? 0 : (too_few + enough) / 2;
        if (measure(c, self) <= self->budget)
            enough = *count;
        else
            too_few = *count;
    }
    *count = enough;
}

/* Leaves in `self` the cheapest choice among the first `count` blocks, if any fits. Returns the
 * fewest bytes that those blocks can reach. */
static int64_t choose_among(hp_ctx *c, budget_search *self, int64_t count) {
    hp_recompute_choice *choice = &self->choice;
    choice->full = count;
    choice->selective = 0;
    int64_t least = measure(c, self);
    if (least > self->budget)
        return least;
    choice->selective = count;
    minimize(c, self, &choice->full);
    choice->selective = count - choice->full;
    minimize(c, self, &choice->selective);
    return least;
}

static bool is_cheaper(const hp_recompute_choice *a, const hp_recompute_choice *b) {
    return a->full != b->full ? a->full < b->full : a->selective < b->selective;
}

/* Wrapping the last block lowers a peak that comes before its backward, and raises one that comes
 * during it. So the search is made without it and with it. */
static void choose(hp_ctx *c, budget_search *self) {
    int64_t least = measure(c, self);
    if (least <= self->budget)
        return;
    hp_recompute_choice best = self->choice;
    for (int64_t count = best.modules - 1; count <= best.modules; count++) {
        self->wrappable = count;
        int64_t reached = choose_among(c, self, count);
        if (reached <= self->budget && (least > self->budget || is_cheaper(&self->choice, &best)))
            best = self->choice;
        least = min_i64(least, reached);
    }
    self->choice = best;
    if (least > self->budget)
        ctx_set_error(c, HP_ERROR_MEMORY,
                      "no recompute plan brings the activations down to %s: the minimum is %" PRId64
                      " MiB (%" PRId64 " bytes); a smaller micro-batch needs less",
                      phrase_bytes((double)self->budget).text, divide_up(least, MIB), least);
}

hp_status hp_training_fit_activations(hp_ctx *c, const hp_training_plan *plan, const char *pattern,
                                      int64_t budget, hp_recompute_choice *choice) {
    budget_search self = {.budget = budget};
    if (!estimate_read_plan(c, plan, &self.plan))
        return hp_check(c);
    hp_recompute_options saving_costly = {sizeof saving_costly, .policy = hp_policy_save_costly};
    self.full = wrapper_create(c, NULL);
    self.selective = wrapper_create(
        c, &(hp_wrapper_options){sizeof(hp_wrapper_options), .recompute = &saving_costly});
    self.blocks = module_match(c, self.plan.optimizer->model, pattern);
    self.choice.modules = (int64_t)self.blocks.count;
    choose(c, &self);
    apply(c, &self);
    SIZED_WRITE(c, choice, &self.choice, "hp_recompute_choice");
    memory_free(c, self.blocks.modules);
    object_release(c, self.full);
    object_release(c, self.selective);
    return c->status;
}
