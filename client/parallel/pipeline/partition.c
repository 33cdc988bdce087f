/* Partitions a model into stages of balanced cost, by tracing one forward on meta. A block's
 * segment lasts from its call until the next block's. The first segment also has what comes before
 * it, and the last what comes after. */
#include "parallel/pipeline/partition.h"

#include "autograd/context.h"

enum { BISECTIONS = 64 };

typedef struct parameter_use {
    plan_parameter *param;
    int64_t segment;
} parameter_use;

typedef struct forward_trace {
    const module_matches *blocks; /* those that have been called come first */
    int64_t called;
    double *costs; /* the floating-point operations of each segment */
    double flops_before;
    parameter_use *uses;
    size_t use_count;
    size_t use_capacity;
} forward_trace;

/* An unshard hook that only notes in which segments its parameter is used. */
typedef struct use_observer {
    unshard_hook base;
    forward_trace *trace;
    plan_parameter *param;
} use_observer;

static int64_t current_segment(const forward_trace *self) {
    return max_i64(self->called - 1, 0);
}

static void charge_flops(const hp_ctx *c, forward_trace *self) {
    self->costs[current_segment(self)] += c->autograd->dry_run_flops - self->flops_before;
    self->flops_before = c->autograd->dry_run_flops;
}

static tensor *note_use(hp_ctx *c, unshard_hook *source) {
    const use_observer *observer = (use_observer *)source;
    forward_trace *self = observer->trace;
    parameter_use *uses =
        memory_make_room(c, self->uses, self->use_count, &self->use_capacity, sizeof *uses);
    if (!uses)
        return NULL;
    self->uses = uses;
    uses[self->use_count++] =
        (parameter_use){.param = observer->param, .segment = current_segment(self)};
    return object_retain(observer->param->value);
}

/* A block uses the parameters among its inputs, if only to pass them on. */
static void enter_block(hp_ctx *c, void *trace, hp_tensor *inputs, int64_t count) {
    forward_trace *self = trace;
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
    charge_flops(c, self);
    hp_module *entered = blocks[found];
    blocks[found] = blocks[self->called];
    blocks[self->called++] = entered;
    for (int64_t i = 0; i < count; i++) {
        const tensor *input = inputs[i] ? scope_resolve(c, inputs[i]) : NULL;
        if (input && input->unshard_hook && input->unshard_hook->unshard == note_use)
            object_release(c, note_use(c, input->unshard_hook));
    }
}

static void run_example(hp_ctx *c, forward_trace *self, const hp_parallel_plan *asked) {
    ctx_mode outer = c->mode;
    c->mode.is_dry_run = true;
    c->mode.grad_enabled = false;
    c->mode.is_tensor_parallel = true;
    self->flops_before = c->autograd->dry_run_flops;
    scope opened = scope_open(c);
    asked->example(c, asked->payload, 0, 0, &(int64_t){0});
    scope_close(c, opened);
    charge_flops(c, self);
    c->mode = outer;
}

static bool trace_example(hp_ctx *c, forward_trace *self, const parallel_plan *plan,
                          const hp_parallel_plan *asked) {
    use_observer *observers = memory_array(c, (size_t)plan->parameter_count, sizeof *observers);
    if (!observers)
        return false;
    for (int64_t i = 0; i < plan->parameter_count; i++) {
        observers[i] = (use_observer){
            .base = {.unshard = note_use}, .trace = self, .param = plan->parameters[i]};
        plan->parameters[i]->value->unshard_hook = &observers[i].base;
    }
    for (size_t i = 0; i < self->blocks->count; i++)
        self->blocks->modules[i]->plan_hooks[FORWARD_HOOK_OF_STAGE] =
            (forward_hook){.enter = enter_block, .owner = self};
    run_example(c, self, asked);
    for (size_t i = 0; i < self->blocks->count; i++)
        self->blocks->modules[i]->plan_hooks[FORWARD_HOOK_OF_STAGE] = (forward_hook){0};
    for (int64_t i = 0; i < plan->parameter_count; i++)
        plan->parameters[i]->value->unshard_hook = NULL;
    memory_free(c, observers);
    return ctx_ok(c) && (self->called == (int64_t)self->blocks->count ||
                         REJECT(c, "the plan's example does not call the block %s",
                                self->blocks->modules[self->called]->path->text));
}

/* Gives each stage, from the last, as many segments as fit in `limit`, since later stages hold
 * fewer micro-batches at once. Returns whether all stages are within the limit. */
static bool split_within(const double *costs, int64_t count, int stages, double limit,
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

void partition_balance(const double *costs, int64_t count, int stages, int64_t *firsts) {
    double too_low = 0;
    double enough = 0;
    for (int64_t i = 0; i < count; i++)
        enough += costs[i];
    for (int i = 0; i < BISECTIONS; i++) {
        double limit = (too_low + enough) / 2;
        *(split_within(costs, count, stages, limit, firsts) ? &enough : &too_low) = limit;
    }
    split_within(costs, count, stages, enough, firsts);
}

static stage_set stage_of(int64_t segment, int stages, const int64_t *firsts) {
    while (firsts[--stages] > segment)
        continue;
    return (stage_set)1 << stages;
}

/* A parameter that the example did not use goes with its block, or else to the first stage. */
static void assign_stages(const forward_trace *self, const parallel_plan *plan, int stages,
                          const int64_t *firsts) {
    for (int64_t i = 0; i < plan->parameter_count; i++)
        plan->parameters[i]->stages = 0;
    for (const parameter_use *seen = self->uses; seen < self->uses + self->use_count; seen++)
        seen->param->stages |= stage_of(seen->segment, stages, firsts);
    for (int64_t i = 0; i < plan->parameter_count; i++) {
        plan_parameter *param = plan->parameters[i];
        int64_t segment = 0;
        while (!param->stages && param->block && self->blocks->modules[segment] != param->block)
            segment++;
        if (!param->stages)
            param->stages = stage_of(segment, stages, firsts);
    }
}

bool partition_model(hp_ctx *c, const parallel_plan *plan, const hp_parallel_plan *asked,
                     const module_matches *blocks, int stages, int64_t *firsts) {
    forward_trace self = {.blocks = blocks,
                          .costs = memory_array(c, blocks->count, sizeof(double))};
    if (self.costs && trace_example(c, &self, plan, asked)) {
        partition_balance(self.costs, self.called, stages, firsts);
        assign_stages(&self, plan, stages, firsts);
    }
    memory_free(c, self.costs);
    memory_free(c, self.uses);
    return ctx_ok(c);
}
