/* The training step, as a transaction in a two-phase commit. The sections follow its order:
 *
 *   1. begin     checks, the boundary vote, and a validation, audit or checkpoint that is due
 *   2. compute   forward and backward of this worker's micro-batches
 *   3. reduce    the all-reduce of what backward has left: gradients, losses and buffers
 *   4. commit    the checks that could still fail, the vote, and hpd's commit decision
 *   5. apply     the optimizer's update, which cannot fail, and the metrics
 *
 * No weight changes before the commit, so train/recovery/retry.c can run a failed step again.
 *
 * On a GPU the step is queued. In data parallelism this thread waits for it only at the end of
 * section 2, for the losses, and in section 4 for the norm unless the all-reduces have given it. */
#include "train/step.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "checkpoint/checkpoints.h"
#include "checkpoint/save_task.h"
#include "comm/job/vote.h"
#include "common/arithmetic.h"
#include "common/clock.h"
#include "device/gpu.h"
#include "optim/best_weights.h"
#include "optim/history.h"
#include "runtime/sized.h"
#include "train/audit.h"
#include "train/recovery/retry.h"
#include "train/validation.h"

enum { MOST_SKIPS_IN_A_ROW = 3 };

typedef struct training_step {
    hp_trainer *trainer;
    bool is_repeat; /* after a rollback, of a step that the program has been told of before */
    hp_step_report report;
    failure skip_reason; /* empty unless its batch is skipped */
    double started_at;
    double earlier_delays; /* seconds that the worker had waited for peers as the step began */
    double voted_at;
    gpu_counters earlier_counters; /* as the computation began */
} training_step;

/* ---- 1. Begin ---- */

/* This save comes before the boundary vote, at which the job may stand still for long, or lose
 * another copy of its checkpoint. */
static bool replace_lost_copy(hp_ctx *c, const hp_trainer *self) {
    if (!self->checkpoints || !self->checkpoints->lacks_copy)
        return true;
    hp_checkpoints_save_options options = self->saving;
    options.waits = options.waits || self->job->needs_boundary;
    return (self->audit_every == 0 || audit_replicas(c, self)) &&
           hp_checkpoints_save(c, self->checkpoints, self->optimizer->model, self->optimizer,
                               &options) == HP_OK;
}

static bool begin(hp_ctx *c, training_step *self) {
    hp_trainer *trainer = self->trainer;
    if (!trainer->recovery.is_asked_to_stop && !self->is_repeat)
        trainer->recovery.asked_to_stop_at = 0;
    self->skip_reason = (failure){0};
    self->report = (hp_step_report){.step = trainer->optimizer->steps_done + 1,
                                    .learning_rate = optimizer_rate(trainer->optimizer),
                                    .workers = trainer->job->size};
    return metrics_check(c, &trainer->metrics) && trainer_prepare(c, trainer) &&
           (self->is_repeat || replace_lost_copy(c, trainer)) &&
           (!trainer->job->needs_boundary || audit_at_boundary(c, trainer));
}

/* All active workers have had the same decision to stop, so all abandon this step. */
static bool abandon(training_step *self) {
    hp_trainer *trainer = self->trainer;
    self->report = (hp_step_report){.step = trainer->optimizer->steps_done,
                                    .loss = NAN,
                                    .grad_norm = NAN,
                                    .workers = trainer->job->size,
                                    .should_stop = true};
    trainer->recovery.log.is_stopped = true;
    return true;
}

static bool is_due(int64_t steps_done, int64_t interval) {
    return interval > 0 && steps_done > 0 && steps_done % interval == 0;
}

static bool is_save_due(const hp_trainer *self) {
    int64_t done = self->optimizer->steps_done;
    return self->checkpoints && done != hp_checkpoints_step(self->checkpoints) &&
           (is_due(done, self->checkpoint_every) ||
            checkpoints_save_was_cut_off(self->checkpoints));
}

/* Repeated steps save nothing: they are not known to be right until the last has been taken. */
static bool audit_and_save(hp_ctx *c, const hp_trainer *self, bool is_repeat) {
    hp_optimizer *optimizer = self->optimizer;
    if (self->checkpoints && !checkpoints_poll(c, self->checkpoints))
        return false;
    bool saves = !is_repeat && is_save_due(self);
    if ((is_due(optimizer->steps_done, self->audit_every) || (saves && self->audit_every > 0)) &&
        !audit_replicas(c, self))
        return false;
    return !saves || hp_checkpoints_save(c, self->checkpoints, optimizer->model, optimizer,
                                         &self->saving) == HP_OK;
}

/* ---- 2. Compute ---- */

static gpu_counters read_counters(const hp_trainer *self) {
    const gpu *g = self->work.gradients->device->gpu;
    return g ? g->counters : (gpu_counters){0};
}

static void compute(hp_ctx *c, training_step *self) {
    hp_trainer *trainer = self->trainer;
    executor *work = &trainer->work;
    work->step = trainer->optimizer->steps_done;
    self->earlier_counters = read_counters(trainer);
    step_statistics_clear(work->statistics);
    gradients_begin_step(c, work->gradients);
    buffer_sync_begin_step(work->buffers);
    executor_run(c, work, &trainer->schedule);
    /* What is drawn between steps must not depend on which micro-batches this worker had. */
    random_enter_stream(c, work->step, RANDOM_BETWEEN_STEPS);
}

/* ---- 3. Reduce ---- */

/* Ends the step's communication, after which every worker has its part of the totals. */
static bool reduce(hp_ctx *c, training_step *self) {
    const executor *work = &self->trainer->work;
    step_statistics *statistics = work->statistics;
    double computed_at = clock_monotonic();
    if (!ctx_ok(c) || !pass_finish_all(c, work->plan) ||
        !buckets_end_step(c, work->gradients->buckets))
        return false;
    for (int64_t slot = 0; slot < work->gradients->slot_count; slot++)
        statistics->slots_used[slot] = work->gradients->is_used[slot];
    gradients_share_squares(work->gradients, statistics->squares);
    if (!step_statistics_all_reduce(c, statistics) ||
        !buffer_sync_share(c, work->buffers, statistics->buffers_updated) ||
        !gradients_total(c, work->gradients, statistics->slots_used))
        return false;
    self->report.wait_seconds = clock_monotonic() - computed_at;
    return true;
}

/* ---- 4. Commit ---- */

/* Finds everything that could still go wrong, so that the update cannot. */
static bool prepare_commit(hp_ctx *c, training_step *self) {
    const executor *work = &self->trainer->work;
    const step_statistics *statistics = work->statistics;
    hp_step_report *report = &self->report;
    if (*statistics->targets == 0)
        return REJECT(c, "step %" PRId64 " has no targets in any micro-batch", report->step);
    bool has_gradient = false;
    for (int64_t slot = 0; slot < work->gradients->slot_count; slot++)
        has_gradient = has_gradient || statistics->slots_used[slot] > 0;
    if (!has_gradient)
        return REJECT(c,
                      "the loss of step %" PRId64 " depends on none of the optimizer's parameters",
                      report->step);
    report->targets = (int64_t)*statistics->targets;
    hp_token_counter count_tokens = self->trainer->count_tokens;
    report->tokens =
        count_tokens ? count_tokens(c, work->payload, report->step - 1) : report->targets;
    report->loss = step_statistics_mean_loss(statistics);
    report->grad_norm =
        gradients_norm(c, work->gradients, statistics->squares) * (1 / *statistics->targets);
    report->is_skipped = !isfinite(report->loss) || !isfinite(report->grad_norm);
    if (!isfinite(report->loss))
        failure_format(&self->skip_reason, "the loss is not finite");
    else if (report->is_skipped)
        failure_format(&self->skip_reason, "the gradient of %s is not finite",
                       gradients_find_not_finite(c, work->gradients));
    if (report->is_skipped && self->trainer->recovery.log.skipped_in_a_row == MOST_SKIPS_IN_A_ROW)
        return CTX_FAIL(c, HP_ERROR_NUMERIC,
                        "in step %" PRId64
                        " %s, and the %d steps before were skipped for the like; "
                        "a lower learning rate may help",
                        report->step, self->skip_reason.text, MOST_SKIPS_IN_A_ROW);
    return ctx_ok(c);
}

/* hpd compares this text among the voters, so it has the number's bits, which no locale changes.
 * A NaN's own bits may differ between CPUs, and with them the checksum. */
static phrase describe_gradient(double norm, uint32_t checksum) {
    uint64_t bits;
    norm = isnan(norm) ? NAN : norm;
    memcpy(&bits, &norm, sizeof bits);
    return phrase_format("a gradient norm with the bits %016" PRIx64 " and the checksum %08" PRIx32,
                         bits, isnan(norm) ? 0 : checksum);
}

/* Votes yes, and returns true once hpd has committed the step. `delays` are the seconds that the
 * computation has waited for peers. */
static bool commit(hp_ctx *c, training_step *self, double delays) {
    hp_trainer *trainer = self->trainer;
    hp_step_report *report = &self->report;
    self->voted_at = clock_monotonic();
    phrase checksum =
        describe_gradient(report->grad_norm, gradients_checksum(trainer->work.gradients));
    Hpd__Vote vote = recovery_make_vote(&trainer->recovery, HPD__VOTE__KIND__STEP);
    vote.checksum = checksum.text;
    vote.loss = report->loss;
    vote.subject = self->skip_reason.text;
    vote.targets = (uint64_t)report->targets;
    vote.wait_seconds = delays + report->wait_seconds;
    vote.compute_seconds =
        self->voted_at - self->started_at - vote.wait_seconds + trainer->update_seconds;
    vote.asks_to_stop = !self->is_repeat && trainer->recovery.is_asked_to_stop;
    vote.stops_job = vote.asks_to_stop && trainer->recovery.abandons_steps;

    commit_decision decided;
    trainer->undecided = self->is_repeat ? NULL : self;
    bool is_committed = vote_to_commit(c, &vote, &decided);
    report->vote_seconds = clock_monotonic() - self->voted_at;
    report->wait_seconds += report->vote_seconds;
    if (!is_committed)
        return false;
    trainer->undecided = NULL;
    if (vote.asks_to_stop)
        trainer->recovery.is_asked_to_stop = false;
    report->should_stop = decided.should_stop;
    trainer->recovery.log.is_stopped = decided.is_stopped && !self->is_repeat;
    return true;
}

/* ---- 5. Apply ---- */

static void add_to_history(const training_step *self) {
    const hp_optimizer *optimizer = self->trainer->optimizer;
    const parallel_plan *plan = self->trainer->work.plan;
    if (optimizer->history)
        history_add_step(
            optimizer->history, &self->report,
            (step_conditions){.first_step = self->report.step,
                              .arithmetic = ARITHMETIC_VERSION,
                              .tensor_parallel = mesh_count(plan->mesh, plan->tensor_axes),
                              .warmup_steps = optimizer->schedule.warmup,
                              .schedule_steps = optimizer->schedule.steps});
}

static void apply(hp_ctx *c, const training_step *self) {
    hp_trainer *trainer = self->trainer;
    add_to_history(self);
    best_weights_keep(c, trainer->optimizer);
    if (self->report.is_skipped) {
        trainer->optimizer->steps_done++;
        trainer->recovery.log.skipped_in_a_row++;
        if (hp_job_leads(c))
            ctx_warn(c, "step %" PRId64 " is skipped: %s", self->report.step,
                     self->skip_reason.text);
        return;
    }
    trainer->recovery.log.skipped_in_a_row = 0;
    optimizer_apply(c, trainer->optimizer, trainer->work.gradients->totals,
                    1 / (double)self->report.targets, self->report.grad_norm);
    buffer_sync_apply(c, trainer->work.buffers);
    /* Only a GPU can fail here, as by refusing a kernel. Half an update must never be saved. */
    if (!ctx_ok(c))
        recovery_discard_state(c, &trainer->recovery);
}

static void measure(training_step *self) {
    gpu_counters counters = read_counters(self->trainer);
    self->report.device_waits = counters.waits - self->earlier_counters.waits;
    self->report.host_ops = counters.host_ops - self->earlier_counters.host_ops;
    self->report.seconds = clock_monotonic() - self->started_at;
}

/* A leader that was frozen after its vote may have a successor, which has written the line. */
static void write_metrics(hp_ctx *c, const training_step *self) {
    hp_trainer *trainer = self->trainer;
    bool recovers = recovery_is_installed(&trainer->recovery);
    bool has_gone_back = recovers && self->report.step <= trainer->recovery.log.reached.steps_done;
    if (has_gone_back && !self->is_repeat) /* the program will come to record that again */
        metrics_forget_recorded(&trainer->metrics);
    metrics_compose_step(&trainer->metrics, &self->report, !self->is_repeat);
    bool is_recent = clock_monotonic() - self->voted_at < trainer->job->member.lease / 2;
    if (hp_job_leads(c) && (is_recent || !recovers || job_confirm(trainer->job)))
        metrics_write_last(&trainer->metrics);
}

/* ---- The whole step ---- */

static bool take_step(hp_ctx *c, training_step *self) {
    hp_trainer *trainer = self->trainer;
    if (trainer->recovery.log.is_stopped)
        return CTX_FAIL(c, HP_DISMISSED, "the job was told to stop after step %" PRId64,
                        trainer->optimizer->steps_done);
    bool has_begun = begin(c, self);
    if (has_begun && !self->is_repeat && recovery_is_abandoning(&trainer->recovery))
        return abandon(self);
    has_begun = has_begun && validation_catch_up(c, trainer);
    self->started_at = clock_monotonic();
    self->earlier_delays = communicator_set_sum_delays(trainer->job->communicators);
    if (has_begun && audit_and_save(c, trainer, self->is_repeat))
        compute(c, self);
    double delays = communicator_set_sum_delays(trainer->job->communicators) - self->earlier_delays;
    if (!reduce(c, self) || !prepare_commit(c, self) || !commit(c, self, delays)) {
        job_drain_collectives(c); /* which fails the job, and so ends what waits for this worker */
        pass_finish_all(c, trainer->work.plan);
        return false;
    }
    double committed_at = clock_monotonic();
    apply(c, self);
    trainer->update_seconds = clock_monotonic() - committed_at;
    trainer->recovery.last_loss = self->report.loss;
    measure(self);
    write_metrics(c, self);
    return true;
}

static bool attempt(hp_ctx *c, void *user) {
    training_step *self = user;
    if (!take_step(c, self))
        return false;
    self->trainer->recovery.log.step_loss = self->report.loss;
    return true;
}

/* The report of a step that came from a checkpoint. */
static void blank_report(void *result, int64_t steps_done) {
    *(hp_step_report *)result = (hp_step_report){.step = steps_done, .loss = NAN, .grad_norm = NAN};
}

static void note_training_modes(hp_module *m) {
    m->was_training_in_step = m->is_training;
    for (size_t i = 0; i < m->child_count; i++)
        note_training_modes(m->children[i]);
}

hp_status hp_trainer_step(hp_ctx *c, hp_trainer *trainer, hp_step_report *report) {
    if (c && trainer)
        retry_absorb_loss(c, &trainer->recovery);
    if (!ctx_require(c, trainer, "the trainer") || !job_of(c))
        return hp_check(c);
    training_step self = {.trainer = trainer};
    _Static_assert(sizeof self.report <= REPLAY_STEP_RESULT_SIZE, "the replay log keeps it");
    retryable operation = {.name = "a step",
                           .attempt = attempt,
                           .user = &self,
                           .result = &self.report,
                           .result_size = sizeof self.report,
                           .blank_result = blank_report,
                           .is_step = true};
    if (recovery_is_installed(&trainer->recovery))
        note_training_modes(trainer->optimizer->model);
    /* A report that cannot be written is found out now, while the step can still be refused. */
    if (!SIZED_WRITE(c, report, &self.report, "hp_step_report"))
        job_drain_collectives(c);
    else if (retryable_run(c, &operation))
        SIZED_WRITE(c, report, &self.report, "hp_step_report");
    trainer->undecided = NULL;
    return c->status;
}

/* ---- After a failure ---- */

static void swap_training_modes(hp_module *m) {
    bool was_training = m->was_training_in_step;
    m->was_training_in_step = m->is_training;
    m->is_training = was_training;
    for (size_t i = 0; i < m->child_count; i++)
        swap_training_modes(m->children[i]);
}

bool step_repeat_lost(hp_ctx *c, hp_trainer *self) {
    replay_log *log = &self->recovery.log;
    if (self->optimizer->steps_done >= log->reached.steps_done)
        return true;
    training_step again = {.trainer = self, .is_repeat = true};
    bool was_stopped = log->is_stopped;
    log->is_stopped = false;
    swap_training_modes(self->optimizer->model);
    while (self->optimizer->steps_done < log->reached.steps_done && take_step(c, &again))
        continue;
    swap_training_modes(self->optimizer->model);
    log->is_stopped = was_stopped;
    return ctx_ok(c);
}

bool step_apply_undecided(hp_ctx *c, hp_trainer *self) {
    training_step *open = self->undecided;
    if (!open || !ctx_ok(c) || self->recovery.log.has_ever_changed_state ||
        trainer_own_part(self).count == 1 ||
        !control_outcome_of(self->job->control).has_lost_daemon)
        return false;
    apply(c, open);
    open->report.seconds = clock_monotonic() - open->started_at;
    metrics_compose_step(&self->metrics, &open->report, true);
    if (hp_job_leads(c))
        metrics_write_last(&self->metrics);
    return ctx_ok(c);
}
