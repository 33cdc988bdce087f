/* Runs the forward and backward of each micro-batch. A forward calls the user's loss function, and
 * a backward goes from the stage's outputs to its parameters and inputs. */
#include "train/executor.h"

#include "autograd/engine/engine.h"
#include "comm/job/job.h"

static bool is_last_stage(const executor *self, int stage) {
    return stage + 1 == parallel_schedule_spec(self->plan).stages;
}

/* Returns the loss, borrowed; NULL after an error. */
static tensor *check_loss(hp_ctx *c, hp_tensor result, int64_t targets) {
    if (!result)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the loss function returned NULL");
    tensor *loss = tensor_of(c, result);
    if (loss && (tensor_count(loss) != 1 || dtype_kind_of(loss->dtype) != KIND_FLOATING))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the loss function must give one floating element, not %s",
                      tensor_summary(loss).text);
    if (targets < 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the loss function must set its count of targets to 0 or more");
    return ctx_ok(c) ? loss : NULL;
}

/* Calls the loss function in a scope of its own, so that its tensors are freed before backward
 * begins. */
static hp_tensor call_loss(hp_ctx *c, const executor *self, int64_t index, int64_t *targets) {
    ctx_mode outer = c->mode;
    uint64_t seed = c->random.seed;
    c->mode.grad_enabled = self->gradients != NULL;
    if (!c->mode.is_dry_run)
        random_enter_stream(c, self->gradients ? self->step : RANDOM_EVALUATION, index);
    scope opened = scope_open(c);
    hp_tensor loss =
        scope_close_returning(c, opened, self->loss(c, self->payload, self->step, index, targets));
    c->mode = outer;
    c->random.seed = seed; /* a reseeding must not reach this worker's later micro-batches alone */
    return loss;
}

/* Reading a DTensor may be a collective call, so workers that do not report it read it too. */
static void record_loss(hp_ctx *c, const executor *self, int64_t index, hp_tensor handle,
                        int64_t targets) {
    step_statistics *statistics = self->statistics;
    bool reports = executor_is_reporter(self);
    if (reports)
        *statistics->targets += (double)targets;
    if (reports && step_statistics_queue_loss(c, statistics, index, tensor_of(c, handle)))
        return;
    double value = hp_tensor_item(c, handle);
    if (reports)
        statistics->losses[index] = value;
}

static void run_forward(hp_ctx *c, const executor *self, in_flight *made, int stage,
                        int64_t index) {
    int64_t targets = -1;
    c->mode.buffer_update_hook =
        self->buffers ? buffer_sync_open(self->buffers, index) : buffer_update_discarding_hook();
    scope opened = scope_open(c);
    hp_tensor handle = call_loss(c, self, index, &targets);
    tensor *loss = check_loss(c, handle, targets);
    if (self->buffers)
        buffer_sync_seal(self->buffers, self->statistics->buffers_updated);
    if (loss && self->plan->pipeline)
        pipeline_check_end(c, self->plan->pipeline, loss);
    if (loss && is_last_stage(self, stage) && loss->requires_grad)
        made->sent = (boundary_tensors){.count = 1, .tensors = {object_retain(loss)}};
    if (ctx_ok(c) && self->statistics && is_last_stage(self, stage))
        record_loss(c, self, index, handle, targets);
    scope_close(c, opened);
    c->mode.buffer_update_hook = NULL;
}

/* Receives a backward's gradients. Its targets are the stage's gradient entries, and then the
 * inputs that the stage has received. */
typedef struct gradient_sink {
    gradients *gradients;
    int64_t entry_count;
    int input_indices[HOOK_MAX_OPERANDS]; /* where each of the latter is among the block's inputs */
    boundary_tensors input_grads;
} gradient_sink;

static void receive_gradient(hp_ctx *c, void *user, int64_t target, tensor *grad) {
    gradient_sink *self = user;
    if (target < self->entry_count)
        gradients_take(c, self->gradients, target, grad);
    else
        self->input_grads.tensors[self->input_indices[target - self->entry_count]] =
            object_retain(grad);
}

static tensor *find_grad_buffer(hp_ctx *c, void *user, int64_t target) {
    const gradient_sink *self = user;
    return target < self->entry_count ? gradients_find_buffer(c, self->gradients, target) : NULL;
}

static tensor *find_partial_sum(hp_ctx *c, void *user, int64_t target) {
    const gradient_sink *self = user;
    return target < self->entry_count ? gradients_take_partial_sum(c, self->gradients, target)
                                      : NULL;
}

/* The gradients with which a stage's backward begins: from the next stage, or 1 for the loss. */
static void get_output_gradients(hp_ctx *c, const executor *self, const in_flight *kept, int stage,
                                 boundary_tensors *grad_outputs) {
    if (!is_last_stage(self, stage)) {
        pipeline_receive_gradients(c, self->plan->pipeline, grad_outputs);
    } else if (kept->sent.count > 0) {
        const tensor *loss = kept->sent.tensors[0];
        const device *where = tensor_is_meta(loss) ? &cpu_device : tensor_device(loss);
        *grad_outputs = (boundary_tensors){
            .count = 1, .tensors = {tensor_create_on(c, loss->dtype, &loss->shape, where)}};
        if (grad_outputs->tensors[0])
            tensor_fill(c, grad_outputs->tensors[0], 1);
    }
}

/* Runs backward from those of the stage's results that have a gradient. */
static void differentiate(hp_ctx *c, backward_request request, const boundary_tensors *results,
                          const boundary_tensors *grads) {
    tensor *roots[HOOK_MAX_OPERANDS];
    tensor *grad_outputs[HOOK_MAX_OPERANDS];
    for (int i = 0; i < grads->count; i++) {
        roots[request.root_count] = results->tensors[i];
        grad_outputs[request.root_count] = grads->tensors[i];
        request.root_count += grads->tensors[i] != NULL;
    }
    request.roots = roots;
    request.grad_outputs = grad_outputs;
    if (ctx_ok(c) && request.root_count > 0)
        engine_run(c, &request);
}

static void run_backward(hp_ctx *c, const executor *self, const in_flight *kept, int stage) {
    span entries = self->gradients->of_stage[stage];
    gradient_sink sink = {.gradients = self->gradients,
                          .entry_count = entries.count,
                          .input_grads.count = kept->received.count};
    tensor **targets = memory_array(c, (size_t)entries.count + HOOK_MAX_OPERANDS, sizeof(tensor *));
    if (!targets)
        return;
    backward_request request = {.targets = targets,
                                .receive = receive_gradient,
                                .find_grad_buffer = find_grad_buffer,
                                .find_partial_sum = find_partial_sum,
                                .user = &sink,
                                .reports_absent = true,
                                .fills_retained = true};
    for (int64_t i = 0; i < entries.count; i++)
        targets[request.target_count++] = self->gradients->entries[entries.first + i].param->value;
    for (int i = 0; i < kept->received.count; i++) {
        if (!kept->received.tensors[i])
            continue;
        sink.input_indices[request.target_count - entries.count] = i;
        targets[request.target_count++] = kept->received.tensors[i];
    }
    boundary_tensors grad_outputs = {0};
    get_output_gradients(c, self, kept, stage, &grad_outputs);
    c->mode.buffer_update_hook =
        self->buffers ? buffer_sync_open(self->buffers, BUFFER_SYNC_SEALED) : NULL;
    differentiate(c, request, &kept->sent, &grad_outputs);
    if (stage > 0)
        pipeline_send_gradients(c, self->plan->pipeline, &sink.input_grads);
    boundary_tensors_release(c, &grad_outputs);
    boundary_tensors_release(c, &sink.input_grads);
    memory_free(c, targets);
}

static in_flight *push_in_flight(hp_ctx *c, in_flight_queue *queue, int64_t round) {
    in_flight *added = memory_array(c, 1, sizeof *added);
    if (!added)
        return NULL;
    added->round = round;
    *(queue->first ? &queue->last->next : &queue->first) = added;
    queue->last = added;
    return added;
}

static void pop_in_flight(hp_ctx *c, in_flight_queue *queue) {
    in_flight *done = queue->first;
    queue->first = done->next;
    boundary_tensors_release(c, &done->received);
    boundary_tensors_release(c, &done->sent);
    memory_free(c, done);
}

static void compute(hp_ctx *c, executor *self, pipeline_action next, int64_t index) {
    in_flight_queue *queue = &self->awaiting_backward[next.stage];
    in_flight *current = next.is_backward ? queue->first : push_in_flight(c, queue, next.round);
    if (!current)
        return;
    if (self->plan->pipeline)
        self->plan->pipeline->micro_batch = current;
    if (next.is_backward)
        run_backward(c, self, current, next.stage);
    else
        run_forward(c, self, current, next.stage, index);
    if (next.is_backward || !self->gradients)
        pop_in_flight(c, queue);
}

void executor_run_action(hp_ctx *c, executor *self, pipeline_action next) {
    ctx_mode outer = c->mode;
    int64_t index = assignment_own_micro_batch(&self->assigned, next.round);
    if (next.is_backward)
        gradients_begin_round(c, self->gradients, next.stage, next.round);
    pass_begin(c, self->plan, next.stage, next.is_backward);
    if (index >= 0 && ctx_ok(c))
        compute(c, self, next, index);
    if (next.is_backward)
        gradients_end_round(c, self->gradients);
    pass_end(c, self->plan);
    c->mode = outer;
}

void executor_clear(hp_ctx *c, executor *self) {
    for (int stage = 0; stage < LAYOUT_MAX_STAGES; stage++)
        while (self->awaiting_backward[stage].first)
            pop_in_flight(c, &self->awaiting_backward[stage]);
}

bool executor_make_schedule(hp_ctx *c, const executor *self, pipeline_schedule *out) {
    pipeline_schedule_spec wanted = parallel_schedule_spec(self->plan);
    wanted.rounds = self->assigned.rounds;
    wanted.has_backward = self->gradients != NULL;
    return pipeline_schedule_make(c, out, &wanted);
}

void executor_run(hp_ctx *c, executor *self, const pipeline_schedule *order) {
    const pipeline_action *list =
        pipeline_schedule_actions(order, parallel_pipeline_rank(self->plan));
    pipeline *stages = self->plan->pipeline;
    for (int64_t i = 0; i < order->count && job_check(c); i++) {
        executor_run_action(c, self, list[i]);
        /* Without a backward to wait for, the first stage would run ahead with no bound. */
        if (stages && !self->gradients)
            p2p_wait(c, &stages->sends, list[i].round - stages->workers);
    }
    executor_clear(c, self);
    step_statistics_collect_losses(c, self->statistics);
}
