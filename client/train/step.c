/* A step as a transaction: compute, reduce, vote, and only then write. */
#include <inttypes.h>
#include <math.h>

#include "comm/vote.h"
#include "common/clock.h"
#include "runtime/sized.h"
#include "train/trainer.h"

static void receive_gradient(hp_ctx *c, void *trainer, int64_t slot, tensor *grad) {
    buckets_add(c, ((hp_trainer *)trainer)->buckets, slot, grad);
}

tensor *trainer_check_loss(hp_ctx *c, hp_tensor result, int64_t targets) {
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

static void add_tally(hp_ctx *c, hp_trainer *self, double loss, int64_t targets) {
    tensor *tally = tensor_create(c, HP_FLOAT64,
                                  &(shape){1, {TALLY_BUFFERS + buffer_sync_count(self->buffers)}});
    if (!tally)
        return;
    double *numbers = tensor_data(tally);
    numbers[TALLY_LOSS] = loss;
    numbers[TALLY_TARGETS] = (double)targets;
    buffer_sync_seal(self->buffers, numbers + TALLY_BUFFERS);
    buckets_add(c, self->buckets, self->optimizer->slot_count, tally);
    object_release(c, tally);
}

static const double *total_tally(const hp_trainer *self) {
    return tensor_data(buckets_total(self->buckets, self->optimizer->slot_count));
}

void trainer_run_backward(hp_ctx *c, tensor *loss, backward_request request) {
    tensor *seed =
        loss->requires_grad && ctx_ok(c) ? tensor_create(c, loss->dtype, &loss->shape) : NULL;
    if (!seed)
        return;
    tensor_fill(c, seed, 1);
    request.roots = &loss;
    request.seeds = &seed;
    request.root_count = 1;
    engine_run(c, &request);
    object_release(c, seed);
}

/* The function's own tensors are freed before backward begins. */
static hp_tensor call_loss(hp_ctx *c, hp_trainer *self, int64_t index, int64_t *targets) {
    int64_t step = self->optimizer->steps_done;
    ctx_mode outer = c->mode;
    uint64_t seed = c->random.seed;
    c->mode.grad_enabled = true;
    random_enter_stream(c, step, index);
    scope opened = scope_open(c);
    hp_tensor loss =
        scope_close_returning(c, opened, self->loss(c, self->payload, step, index, targets));
    c->mode = outer;
    c->random.seed = seed; /* or a reseeding would reach only the rest of this worker's share */
    return loss;
}

static void run_micro_batch(hp_ctx *c, hp_trainer *self, int64_t index) {
    scope opened = scope_open(c);
    int64_t targets = -1;
    deferral *outer = c->mode.deferral;
    c->mode.deferral = buffer_sync_open(self->buffers, index);
    hp_tensor handle = call_loss(c, self, index, &targets);
    tensor *loss = trainer_check_loss(c, handle, targets);
    if (loss) {
        buckets_begin_term(self->buckets);
        add_tally(c, self, hp_tensor_item(c, handle), targets);
        trainer_run_backward(c, loss,
                             (backward_request){
                                 .targets = self->weights,
                                 .target_count = self->optimizer->slot_count,
                                 .receive = receive_gradient,
                                 .user = self,
                                 .fills_retained = true,
                             });
        buckets_end_term(c, self->buckets);
    }
    c->mode.deferral = outer;
    scope_close(c, opened);
}

static void compute(hp_ctx *c, hp_trainer *self) {
    buckets_begin_step(self->buckets);
    buffer_sync_begin_step(self->buffers);
    for (int64_t i = 0; i < self->share.count && job_check(c); i++)
        run_micro_batch(c, self, self->share.first + i);
    buckets_end_step(c, self->buckets);
    /* What is drawn between steps must not depend on which micro-batches this worker had. */
    random_enter_stream(c, self->optimizer->steps_done, RANDOM_BETWEEN_STEPS);
}

/* Everything that could still go wrong, so that the update cannot. */
static bool assess(hp_ctx *c, hp_trainer *self, hp_step_report *report) {
    int64_t slots = self->optimizer->slot_count;
    const double *tally = total_tally(self);
    if (tally[TALLY_TARGETS] == 0)
        return REJECT(c, "step %" PRId64 " has no targets in any micro-batch", report->step);
    report->targets = (int64_t)tally[TALLY_TARGETS];
    report->loss = tally[TALLY_LOSS] / tally[TALLY_TARGETS];
    if (!isfinite(report->loss))
        return CTX_FAIL(c, HP_ERROR_NUMERIC,
                        "the loss of step %" PRId64
                        " is not finite; a lower learning rate may help",
                        report->step);
    bool has_gradient = false;
    for (int64_t i = 0; i < slots; i++) {
        self->grads[i] = buckets_total(self->buckets, i);
        has_gradient = has_gradient || self->grads[i];
    }
    if (!has_gradient)
        return REJECT(c,
                      "the loss of step %" PRId64 " depends on none of the optimizer's parameters",
                      report->step);
    return optimizer_measure(c, self->optimizer, self->grads, 1 / tally[TALLY_TARGETS],
                             &report->grad_norm);
}

static bool vote_on_step(hp_ctx *c, const hp_step_report *report) {
    phrase checksum = phrase_format("a gradient norm of %.17g", report->grad_norm);
    Hpd__Vote vote = HPD__VOTE__INIT;
    vote.checksum = checksum.text;
    vote.loss = report->loss;
    return vote_for(c, &vote);
}

/* True if the step is committed. */
static bool decide(hp_ctx *c, hp_trainer *self, hp_step_report *report) {
    double computed_at = clock_monotonic();
    if (!ctx_ok(c) || !job_drain_collectives(c))
        return false;
    buffer_sync_share(c, self->buffers, total_tally(self) + TALLY_BUFFERS);
    if (!ctx_ok(c) || !job_drain_collectives(c))
        return false;
    report->wait_seconds = clock_monotonic() - computed_at;
    if (!assess(c, self, report))
        return false;
    double assessed_at = clock_monotonic();
    bool committed = vote_on_step(c, report);
    report->wait_seconds += clock_monotonic() - assessed_at;
    return committed;
}

hp_status hp_trainer_step(hp_ctx *c, hp_trainer *trainer, hp_step_report *report) {
    hp_step_report result = {0};
    if (!ctx_require(c, trainer, "the trainer") || !job_of(c))
        return hp_check(c);
    double started_at = clock_monotonic();
    result.step = trainer->optimizer->steps_done + 1;
    result.learning_rate = optimizer_rate(trainer->optimizer);
    result.workers = c->job->size;
    /* A report that cannot be written is found out now, while the step can still be refused. */
    if (SIZED_WRITE(c, report, &result, "hp_step_report") && metrics_check(c, &trainer->metrics) &&
        optimizer_prepare(c, trainer->optimizer) &&
        trainer_check_plain(c, trainer->optimizer->model))
        compute(c, trainer);
    if (!decide(c, trainer, &result)) {
        vote_against(c); /* which also ends any reduction that waits for this worker */
        job_drain_collectives(c);
        return c->status;
    }
    optimizer_apply(c, trainer->optimizer, trainer->grads, 1 / (double)result.targets,
                    result.grad_norm);
    buffer_sync_apply(c, trainer->buffers);
    result.seconds = clock_monotonic() - started_at;
    metrics_write_step(&trainer->metrics, &result);
    SIZED_WRITE(c, report, &result, "hp_step_report");
    return c->status;
}
