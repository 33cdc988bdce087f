/* A step as a transaction: compute, reduce, vote, and only then write. */
#include <inttypes.h>
#include <math.h>

#include "comm/vote.h"
#include "common/clock.h"
#include "io/checkpoints.h"
#include "runtime/sized.h"
#include "train/trainer.h"

static bool save_if_due(hp_ctx *c, const hp_trainer *self) {
    hp_optimizer *optimizer = self->optimizer;
    int64_t done = optimizer->steps_done;
    if (!self->checkpoints || !checkpoints_poll(c, self->checkpoints))
        return ctx_ok(c);
    if (self->checkpoint_every > 0 && done > 0 && done % self->checkpoint_every == 0 &&
        done != hp_checkpoints_step(self->checkpoints))
        hp_checkpoints_save(c, self->checkpoints, optimizer->model, optimizer, &self->saving);
    return ctx_ok(c);
}

static void compute(hp_ctx *c, hp_trainer *self) {
    executor *work = &self->work;
    work->step = self->optimizer->steps_done;
    tally_clear(work->tally);
    gradients_begin_step(c, work->gradients);
    buffer_sync_begin_step(work->buffers);
    executor_run(c, work, &self->order);
    /* What is drawn between steps must not depend on which micro-batches this worker had. */
    random_enter_stream(c, work->step, RANDOM_BETWEEN_STEPS);
}

/* The rest of the communication, after which every worker has its part of the totals. */
static bool collect(hp_ctx *c, const executor *work) {
    tally *counts = work->tally;
    if (!ctx_ok(c) || !pass_rest(c, work->plan) || !buckets_end_step(c, work->gradients->sums))
        return false;
    for (int64_t slot = 0; slot < work->gradients->slot_count; slot++)
        counts->slots_used[slot] = work->gradients->is_used[slot];
    return tally_share(c, counts) && buffer_sync_share(c, work->buffers, counts->buffers_updated) &&
           gradients_total(c, work->gradients, counts->slots_used);
}

/* Everything that could still go wrong, so that the update cannot. */
static bool assess(hp_ctx *c, const executor *work, hp_step_report *report) {
    const tally *counts = work->tally;
    if (*counts->targets == 0)
        return REJECT(c, "step %" PRId64 " has no targets in any micro-batch", report->step);
    report->targets = (int64_t)*counts->targets;
    report->loss = tally_mean_loss(counts);
    if (!isfinite(report->loss))
        return CTX_FAIL(c, HP_ERROR_NUMERIC,
                        "the loss of step %" PRId64
                        " is not finite; a lower learning rate may help",
                        report->step);
    bool has_gradient = false;
    for (int64_t slot = 0; slot < work->gradients->slot_count; slot++)
        has_gradient = has_gradient || counts->slots_used[slot] > 0;
    if (!has_gradient)
        return REJECT(c,
                      "the loss of step %" PRId64 " depends on none of the optimizer's parameters",
                      report->step);
    report->grad_norm = gradients_measure(c, work->gradients) * (1 / *counts->targets);
    return ctx_ok(c);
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
    *self->work.tally->stop_requests = atomic_exchange(&self->is_asked_to_stop, false);
    if (!collect(c, &self->work))
        return false;
    report->should_stop = *self->work.tally->stop_requests > 0;
    report->wait_seconds = clock_monotonic() - computed_at;
    if (!assess(c, &self->work, report))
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
        trainer_prepare(c, trainer) && save_if_due(c, trainer))
        compute(c, trainer);
    if (!decide(c, trainer, &result)) {
        vote_against(c); /* which also ends any reduction that waits for this worker */
        job_drain_collectives(c);
        pass_rest(c, trainer->work.plan);
        return c->status;
    }
    optimizer_apply(c, trainer->optimizer, trainer->work.gradients->totals,
                    1 / (double)result.targets, result.grad_norm);
    buffer_sync_apply(c, trainer->work.buffers);
    result.seconds = clock_monotonic() - started_at;
    metrics_write_step(&trainer->metrics, &result);
    SIZED_WRITE(c, report, &result, "hp_step_report");
    return c->status;
}
