/* Passes the partial sums of tied parameters' gradients from stage to stage. A stage sends each
 * earlier one a flag for every parameter that goes there, and then the sums that exist. */
#include "parallel/pipeline/tied.h"

#include "tensor/copy.h"

/* A partial sum that waits for an earlier stage of the same worker. */
typedef struct held_sum {
    struct held_sum *next;
    const plan_parameter *param;
    int stage; /* that will take it */
    int64_t round;
    tensor *sum;
} held_sum;

/* A parameter's partial sums during a backward. */
typedef struct partial_sums {
    p2p_receipt incoming;
    tensor *outgoing;
} partial_sums;

struct tied_gradients {
    object base;
    pipeline *stages;
    held_sum *held;
    int stage; /* whose backward runs */
    int64_t round;
    int64_t count;
    partial_sums sums[]; /* for each of the plan's parameters */
};

static void release_held(hp_ctx *c, held_sum **link) {
    held_sum *done = *link;
    *link = done->next;
    object_release(c, done->sum);
    memory_free(c, done);
}

void tied_clear(hp_ctx *c, tied_gradients *self) {
    while (self->held)
        release_held(c, &self->held);
}

static void finalize(hp_ctx *c, void *object_pointer) {
    tied_clear(c, object_pointer);
}

tied_gradients *tied_create(hp_ctx *c, pipeline *stages) {
    int64_t count = stages->plan->parameter_count;
    tied_gradients *self =
        object_create(c, sizeof *self + (size_t)count * sizeof(partial_sums), finalize);
    if (self) {
        self->stages = stages;
        self->count = count;
    }
    return self;
}

/* ---- What goes from one stage to another ---- */

/* A pair of stages, of which the later one sends. */
typedef struct stage_link {
    int later;
    int earlier;
} stage_link;

/* Whether both stages use the parameter, and none in between does. */
static bool crosses(const plan_parameter *param, stage_link link) {
    stage_set ends = (stage_set)1 << link.later | (stage_set)1 << link.earlier;
    stage_set between = ((stage_set)1 << link.later) - ((stage_set)1 << link.earlier);
    return param->value->requires_grad && (param->stages & (ends | between)) == ends;
}

static int64_t count_crossing(const tied_gradients *self, stage_link link) {
    int64_t count = 0;
    for (int64_t i = 0; i < self->count; i++)
        count += crosses(self->stages->plan->parameters[i], link);
    return count;
}

static bool is_on_one_worker(const pipeline *stages, stage_link link) {
    return link.later % stages->workers == link.earlier % stages->workers;
}

/* Messages between two workers in a group arrive in order, which those of different links do not
 * keep among each other. So each pair of the workers' model chunks has its own group. */
static p2p_channel channel_of(hp_ctx *c, const tied_gradients *self, stage_link link) {
    int workers = self->stages->workers;
    phrase name = phrase_format("tied %d to %d", link.later / workers, link.earlier / workers);
    return (p2p_channel){
        .group = c->mode.is_dry_run ? NULL : pipeline_group(c, self->stages, UINT64_MAX, name.text),
        .peer = (self->stage == link.later ? link.earlier : link.later) % workers,
        .label = "which tied weights have a gradient",
        .round = self->round};
}

/* ---- Receiving ---- */

/* In a dry run every sum exists. */
static void receive_over(hp_ctx *c, tied_gradients *self, stage_link link, int64_t count) {
    p2p_channel channel = channel_of(c, self, link);
    tensor *flags = p2p_receive(c, &channel, HP_UINT8, &(shape){.rank = 1, .sizes = {count}}, NULL,
                                &cpu_device);
    const uint8_t *exists = flags && !c->mode.is_dry_run ? tensor_host_data(c, flags) : NULL;
    for (int64_t i = 0; i < self->count && ctx_ok(c); i++) {
        const plan_parameter *param = self->stages->plan->parameters[i];
        if (!crosses(param, link) || (exists && !*exists++))
            continue;
        channel.label = plan_parameter_path(param);
        self->sums[i].incoming = p2p_start_receive(
            c, &channel, param->value->dtype, &param->value->shape,
            layout_of_gradient(c, param->unsharded_layout), tensor_device(param->value));
    }
    object_release(c, flags);
}

static void take_held(hp_ctx *c, tied_gradients *self) {
    for (held_sum **link = &self->held; *link;) {
        if ((*link)->stage != self->stage || (*link)->round != self->round) {
            link = &(*link)->next;
            continue;
        }
        self->sums[(*link)->param->index].incoming.contents = object_retain((*link)->sum);
        release_held(c, link);
    }
}

/* The earlier stages are never more than a round for each worker behind in 1F1B, interleaved or
 * not, so waiting for them cannot deadlock. Under GPipe it keeps the unreceived sums that few. */
void tied_begin_backward(hp_ctx *c, tied_gradients *self, int stage, int64_t round) {
    pipeline *stages = self->stages;
    self->stage = stage;
    self->round = round;
    p2p_wait(c, &stages->tied_sends, round + 1 - stages->workers);
    take_held(c, self);
    for (int later = stages->stage_count - 1; later > stage; later--) {
        stage_link link = {.later = later, .earlier = stage};
        int64_t count = is_on_one_worker(stages, link) ? 0 : count_crossing(self, link);
        if (count > 0)
            receive_over(c, self, link, count);
    }
}

int64_t tied_most_waiting(const pipeline *stages, int64_t rounds) {
    return max_i64(min_i64(rounds, stages->workers) - 1, 0);
}

tensor *tied_take_partial_sum(hp_ctx *c, tied_gradients *self, const plan_parameter *param) {
    return p2p_finish_receive(c, &self->sums[param->index].incoming);
}

/* ---- Sending ---- */

void tied_pass_on(tied_gradients *self, const plan_parameter *param, tensor *sum) {
    self->sums[param->index].outgoing = object_retain(sum);
}

static void send_over(hp_ctx *c, tied_gradients *self, stage_link link, int64_t count) {
    plan_parameter *const *parameters = self->stages->plan->parameters;
    p2p_channel channel = channel_of(c, self, link);
    tensor *flags = tensor_create_zeros(c, HP_UINT8, &(shape){.rank = 1, .sizes = {count}});
    if (!flags)
        return;
    uint8_t *exists = tensor_host_data(c, flags);
    for (int64_t i = 0; i < self->count; i++)
        if (crosses(parameters[i], link))
            *exists++ = self->sums[i].outgoing != NULL;
    p2p_send(c, &self->stages->tied_sends, &channel, flags);
    object_release(c, flags);
    for (int64_t i = 0; i < self->count; i++) {
        channel.label = plan_parameter_path(parameters[i]);
        if (crosses(parameters[i], link) && self->sums[i].outgoing)
            p2p_send(c, &self->stages->tied_sends, &channel, self->sums[i].outgoing);
    }
}

static void hold(hp_ctx *c, tied_gradients *self, stage_link link) {
    for (int64_t i = 0; i < self->count; i++) {
        const plan_parameter *param = self->stages->plan->parameters[i];
        bool is_due = crosses(param, link) && self->sums[i].outgoing;
        held_sum *added = is_due ? memory_array(c, 1, sizeof *added) : NULL;
        if (!added)
            continue;
        *added = (held_sum){.next = self->held,
                            .param = param,
                            .stage = link.earlier,
                            .round = self->round,
                            .sum = object_retain(self->sums[i].outgoing)};
        self->held = added;
    }
}

void tied_end_backward(hp_ctx *c, tied_gradients *self) {
    for (int earlier = self->stage - 1; earlier >= 0 && ctx_ok(c); earlier--) {
        stage_link link = {.later = self->stage, .earlier = earlier};
        int64_t count = c->mode.is_dry_run ? 0 : count_crossing(self, link);
        if (count > 0 && is_on_one_worker(self->stages, link))
            hold(c, self, link);
        else if (count > 0)
            send_over(c, self, link, count);
    }
    for (partial_sums *each = self->sums; each < self->sums + self->count; each++) {
        object_release(c, p2p_finish_receive(c, &each->incoming));
        object_release(c, each->outgoing);
        each->outgoing = NULL;
    }
}

/* ---- The step's total ---- */

void tied_broadcast_total(hp_ctx *c, const pipeline *stages, const plan_parameter *param,
                          tensor **total) {
    uint64_t holders = plan_parameter_holders(param);
    if (__builtin_popcountll(holders) < 2 || !(holders >> stages->rank & 1))
        return;
    tensor own = tensor_local(param->value);
    if (!*total)
        *total = tensor_create_on(c, own.dtype, &own.shape, tensor_device(&own));
    if (!*total)
        return;
    uint64_t before_root = (UINT64_C(1) << plan_parameter_first_holder(param)) - 1;
    hp_comm_options options = {sizeof options, .group = pipeline_group(c, stages, holders, "tied"),
                               .label = plan_parameter_path(param)};
    p2p_broadcast(c, *total, __builtin_popcountll(holders & before_root), &options);
}
