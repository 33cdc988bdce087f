/* Watches one forward. A block's stretch lasts from its call until the next block's; the first also
 * has what comes before, and the last what comes after. */
#include "parallel/pipeline/partition.h"

#include "autograd/context.h"
enum { BISECTIONS = 64 };

typedef struct use {
    plan_parameter *held;
    int64_t stretch;
} use;

typedef struct survey {
    const module_matches *blocks; /* those that have been called come first */
    int64_t called;
    double *costs; /* of each stretch */
    double work_before;
    use *uses;
    size_t use_count;
    size_t use_capacity;
} survey;

typedef struct observer {
    unshard_hook base;
    survey *notes;
    plan_parameter *held;
} observer;

static int64_t current_stretch(const survey *self) {
    return max_i64(self->called - 1, 0);
}

static void charge_work(const hp_ctx *c, survey *self) {
    self->costs[current_stretch(self)] += c->autograd->dry_run_flops - self->work_before;
    self->work_before = c->autograd->dry_run_flops;
}

static void enter_block(hp_ctx *c, void *notes, hp_tensor *inputs, int64_t count) {
    (void)inputs;
    (void)count;
    survey *self = notes;
    hp_module **blocks = self->blocks->modules;
    size_t found = 0;
    while (blocks[found]->path != c->mode.path)
        found++;
    if ((int64_t)found < self->called) {
        ctx_set_error(
            c, HP_ERROR_ARGUMENT,
            "a pipeline needs each block to be called once, but this one is called again");
        return;
    }
    charge_work(c, self);
    hp_module *entered = blocks[found];
    blocks[found] = blocks[self->called];
    blocks[self->called++] = entered;
}

static tensor *note_use(hp_ctx *c, unshard_hook *source) {
    const observer *watching = (observer *)source;
    survey *self = watching->notes;
    use *uses = memory_make_room(c, self->uses, self->use_count, &self->use_capacity, sizeof *uses);
    if (!uses)
        return NULL;
    self->uses = uses;
    uses[self->use_count++] = (use){.held = watching->held, .stretch = current_stretch(self)};
    return object_retain(watching->held->value);
}

static void rehearse(hp_ctx *c, survey *self, const hp_parallel_plan *asked) {
    ctx_mode outer = c->mode;
    c->mode.is_dry_run = true;
    c->mode.grad_enabled = false;
    c->mode.is_tensor_parallel = true;
    self->work_before = c->autograd->dry_run_flops;
    scope opened = scope_open(c);
    asked->example(c, asked->payload, 0, 0, &(int64_t){0});
    scope_close(c, opened);
    charge_work(c, self);
    c->mode = outer;
}

static bool watch_example(hp_ctx *c, survey *self, const parallel_plan *plan,
                          const hp_parallel_plan *asked) {
    observer *observers = memory_array(c, (size_t)plan->count, sizeof *observers);
    if (!observers)
        return false;
    for (int64_t i = 0; i < plan->count; i++) {
        observers[i] =
            (observer){.base = {.unshard = note_use}, .notes = self, .held = plan->holdings[i]};
        plan->holdings[i]->value->unshard_hook = &observers[i].base;
    }
    for (size_t i = 0; i < self->blocks->count; i++)
        self->blocks->modules[i]->plan_hooks[FORWARD_HOOK_OF_STAGE] =
            (forward_hook){.enter = enter_block, .leave = NULL, .owner = self};
    rehearse(c, self, asked);
    for (size_t i = 0; i < self->blocks->count; i++)
        self->blocks->modules[i]->plan_hooks[FORWARD_HOOK_OF_STAGE] = (forward_hook){0};
    for (int64_t i = 0; i < plan->count; i++)
        plan->holdings[i]->value->unshard_hook = NULL;
    memory_free(c, observers);
    return ctx_ok(c) && (self->called == (int64_t)self->blocks->count ||
                         REJECT(c, "the plan's example does not call the block %s",
                                self->blocks->modules[self->called]->path->text));
}

/* The later stages take all that they can, since they hold fewer micro-batches at once. Returns
 * whether the first has no more than the limit either. */
static bool cut_within(const double *costs, int64_t count, int stages, double limit,
                       int64_t *firsts) {
    bool fits = true;
    for (int stage = stages; stage-- > 0;) {
        double total = costs[--count];
        while (count > stage && (stage == 0 || total + costs[count - 1] <= limit))
            total += costs[--count];
        firsts[stage] = count;
        fits = fits && total <= limit;
    }
    return fits;
}

void survey_balance(const double *costs, int64_t count, int stages, int64_t *firsts) {
    double too_low = 0;
    double enough = 0;
    for (int64_t i = 0; i < count; i++)
        enough += costs[i];
    for (int i = 0; i < BISECTIONS; i++) {
        double limit = (too_low + enough) / 2;
        *(cut_within(costs, count, stages, limit, firsts) ? &enough : &too_low) = limit;
    }
    cut_within(costs, count, stages, enough, firsts);
}

static stage_set stage_of(int64_t stretch, int stages, const int64_t *firsts) {
    while (firsts[--stages] > stretch)
        continue;
    return (stage_set)1 << stages;
}

/* One that the example did not use goes with its block, or else to the first stage. */
static void assign_stages(const survey *self, const parallel_plan *plan, int stages,
                          const int64_t *firsts) {
    for (int64_t i = 0; i < plan->count; i++)
        plan->holdings[i]->stages = 0;
    for (const use *seen = self->uses; seen < self->uses + self->use_count; seen++)
        seen->held->stages |= stage_of(seen->stretch, stages, firsts);
    for (int64_t i = 0; i < plan->count; i++) {
        plan_parameter *held = plan->holdings[i];
        int64_t stretch = 0;
        while (!held->stages && held->block && self->blocks->modules[stretch] != held->block)
            stretch++;
        if (!held->stages)
            held->stages = stage_of(stretch, stages, firsts);
    }
}

bool survey_model(hp_ctx *c, const parallel_plan *plan, const hp_parallel_plan *asked,
                  const module_matches *blocks, int stages, int64_t *firsts) {
    survey self = {.blocks = blocks, .costs = memory_array(c, blocks->count, sizeof(double))};
    if (self.costs && watch_example(c, &self, plan, asked)) {
        survey_balance(self.costs, self.called, stages, firsts);
        assign_stages(&self, plan, stages, firsts);
    }
    memory_free(c, self.costs);
    memory_free(c, self.uses);
    return ctx_ok(c);
}
