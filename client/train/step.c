/* A step as a transaction: compute, reduce, vote, and only then write. */
#include <math.h>
#include <string.h>

#include "checkpoint/checkpoints.h"
#include "comm/job/vote.h"
#include "common/clock.h"
#include "runtime/sized.h"
#include "train/trainer.h"

enum { MOST_SKIPS_IN_A_ROW = 3 };

typedef struct step {
    hp_trainer *trainer;
    bool is_repeat; /* the program has been told of it before */
    hp_step_report report;
    failure flaw; /* for which its batch is skipped */
    double started_at;
    double earlier_delays; /* as communicator_set_sum_delays was then */
    double voted_at;
} step;

static bool is_due(int64_t steps_done, int64_t interval) {
    return interval > 0 && steps_done > 0 && steps_done % interval == 0;
}

static bool is_save_due(const hp_trainer *self) {
    int64_t done = self->optimizer->steps_done;
    return self->checkpoints && done != hp_checkpoints_step(self->checkpoints) &&
           (is_due(done, self->checkpoint_every) ||
            checkpoints_save_was_cut_off(self->checkpoints));
}

/* A step that is taken again without the program is not known to be right until the last has been.
 */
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

/* It comes before the boundary, at which the job may stand still for long, or lose another holder.
 */
static bool replace_lost_copy(hp_ctx *c, const hp_trainer *self) {
    if (!self->checkpoints || !self->checkpoints->lacks_copy)
        return true;
    hp_checkpoints_save_options options = self->saving;
    options.waits = options.waits || self->job->yields;
    return (self->audit_every == 0 || audit_replicas(c, self)) &&
           hp_checkpoints_save(c, self->checkpoints, self->optimizer->model, self->optimizer,
                               &options) == HP_OK;
}

static void compute(hp_ctx *c, hp_trainer *self) {
    executor *work = &self->work;
    work->step = self->optimizer->steps_done;
    step_statistics_clear(work->statistics);
    gradients_begin_step(c, work->gradients);
    buffer_sync_begin_step(work->buffers);
    executor_run(c, work, &self->order);
    /* What is drawn between steps must not depend on which micro-batches this worker had. */
    random_enter_stream(c, work->step, RANDOM_BETWEEN_STEPS);
}

/* The rest of the communication, after which every worker has its part of the totals. */
static bool collect(hp_ctx *c, const executor *work) {
    step_statistics *counts = work->statistics;
    if (!ctx_ok(c) || !pass_finish_all(c, work->plan) ||
        !buckets_end_step(c, work->gradients->buckets))
        return false;
    for (int64_t slot = 0; slot < work->gradients->slot_count; slot++)
        counts->slots_used[slot] = work->gradients->is_used[slot];
    return step_statistics_all_reduce(c, counts) &&
           buffer_sync_share(c, work->buffers, counts->buffers_updated) &&
           gradients_total(c, work->gradients, counts->slots_used);
}

/* Everything that could still go wrong, so that the update cannot. */
static bool assess(hp_ctx *c, step *self) {
    const executor *work = &self->trainer->work;
    const step_statistics *counts = work->statistics;
    hp_step_report *report = &self->report;
    if (*counts->targets == 0)
        return REJECT(c, "step %" PRId64 " has no targets in any micro-batch", report->step);
    bool has_gradient = false;
    for (int64_t slot = 0; slot < work->gradients->slot_count; slot++)
        has_gradient = has_gradient || counts->slots_used[slot] > 0;
    if (!has_gradient)
        return REJECT(c,
                      "the loss of step %" PRId64 " depends on none of the optimizer's parameters",
                      report->step);
    report->targets = (int64_t)*counts->targets;
    report->loss = step_statistics_mean_loss(counts);
    report->grad_norm = gradients_norm(c, work->gradients) * (1 / *counts->targets);
    report->is_skipped = !isfinite(report->loss) || !isfinite(report->grad_norm);
    if (!isfinite(report->loss))
        failure_format(&self->flaw, "the loss is not finite");
    else if (report->is_skipped)
        failure_format(&self->flaw, "the gradient of %s is not finite",
                       gradients_find_not_finite(c, work->gradients));
    if (report->is_skipped && self->trainer->agenda.skipped_in_a_row == MOST_SKIPS_IN_A_ROW)
        return CTX_FAIL(c, HP_ERROR_NUMERIC,
                        "in step %" PRId64
                        " %s, and the %d steps before were skipped for the like; "
                        "a lower learning rate may help",
                        report->step, self->flaw.text, MOST_SKIPS_IN_A_ROW);
    return ctx_ok(c);
}

/* Workers compare this text, so it has the number's bits, which no locale changes. */
static phrase describe_norm(double norm) {
    uint64_t bits;
    norm = isnan(norm) ? NAN : norm;
    memcpy(&bits, &norm, sizeof bits);
    return phrase_format("a gradient norm with the bits %016" PRIx64, bits);
}

static bool vote_on_step(hp_ctx *c, step *self, double waited) {
    hp_trainer *trainer = self->trainer;
    phrase checksum = describe_norm(self->report.grad_norm);
    Hpd__Vote vote = trainer_make_vote(trainer, HPD__VOTE__KIND__STEP);
    vote.checksum = checksum.text;
    vote.loss = self->report.loss;
    vote.subject = self->flaw.text;
    vote.targets = (uint64_t)self->report.targets;
    vote.wait_seconds = waited;
    vote.compute_seconds = self->voted_at - self->started_at - waited + trainer->update_seconds;
    vote.asks_to_stop = !self->is_repeat && trainer->is_asked_to_stop;
    vote.stops_job = vote.asks_to_stop && trainer->abandons_steps;
    ruling given;
    trainer->undecided = self->is_repeat ? NULL : self;
    if (!vote_for(c, &vote, &given))
        return false;
    trainer->undecided = NULL;
    if (vote.asks_to_stop)
        trainer->is_asked_to_stop = false;
    self->report.should_stop = given.should_stop;
    trainer->agenda.is_stopped = given.is_stopped && !self->is_repeat;
    return true;
}

/* True if the step is committed. */
static bool decide(hp_ctx *c, step *self) {
    hp_step_report *report = &self->report;
    double computed_at = clock_monotonic();
    double delays =
        communicator_set_sum_delays(self->trainer->job->communicators) - self->earlier_delays;
    if (!collect(c, &self->trainer->work))
        return false;
    report->wait_seconds = clock_monotonic() - computed_at;
    if (!assess(c, self))
        return false;
    self->voted_at = clock_monotonic();
    bool is_committed = vote_on_step(c, self, delays + report->wait_seconds);
    report->vote_seconds = clock_monotonic() - self->voted_at;
    report->wait_seconds += report->vote_seconds;
    return is_committed;
}

static void apply(hp_ctx *c, const step *self) {
    hp_trainer *trainer = self->trainer;
    if (self->report.is_skipped) {
        trainer->optimizer->steps_done++;
        trainer->agenda.skipped_in_a_row++;
        if (hp_job_leads(c))
            ctx_warn(c, "step %" PRId64 " is skipped: %s", self->report.step, self->flaw.text);
        return;
    }
    trainer->agenda.skipped_in_a_row = 0;
    optimizer_apply(c, trainer->optimizer, trainer->work.gradients->totals,
                    1 / (double)self->report.targets, self->report.grad_norm);
    buffer_sync_apply(c, trainer->work.buffers);
}

/* A leader that was frozen after its vote may have a successor, which has written the line. */
static void write_metrics(hp_ctx *c, const step *self) {
    hp_trainer *trainer = self->trainer;
    bool has_gone_back =
        trainer_guards(trainer) && self->report.step <= trainer->agenda.reached.steps_done;
    if (has_gone_back && !self->is_repeat) /* the program will come to record that again */
        metrics_forget_recorded(&trainer->metrics);
    metrics_compose_step(&trainer->metrics, &self->report, !self->is_repeat);
    bool is_recent = clock_monotonic() - self->voted_at < trainer->job->member.lease / 2;
    if (hp_job_leads(c) && (is_recent || !trainer_guards(trainer) || job_confirm(trainer->job)))
        metrics_write_last(&trainer->metrics);
}

bool step_apply_undecided(hp_ctx *c, hp_trainer *self) {
    step *open = self->undecided;
    if (!open || !ctx_ok(c) || self->agenda.has_ever_changed_model ||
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

/* The crew has had one verdict that it is to stop, so all its workers come here. */
static bool abandon(step *self) {
    hp_trainer *trainer = self->trainer;
    self->report = (hp_step_report){.step = trainer->optimizer->steps_done,
                                    .loss = NAN,
                                    .grad_norm = NAN,
                                    .workers = trainer->job->size,
                                    .should_stop = true};
    trainer->agenda.is_stopped = true;
    return true;
}

static bool take(hp_ctx *c, void *user) {
    step *self = user;
    hp_trainer *trainer = self->trainer;
    if (trainer->agenda.is_stopped)
        return CTX_FAIL(c, HP_DISMISSED, "the job was told to stop after step %" PRId64,
                        trainer->optimizer->steps_done);
    if (!trainer->is_asked_to_stop && !self->is_repeat)
        trainer->asked_to_stop_at = 0;
    self->flaw = (failure){""};
    self->report = (hp_step_report){.step = trainer->optimizer->steps_done + 1,
                                    .learning_rate = optimizer_rate(trainer->optimizer),
                                    .workers = trainer->job->size};
    bool may_begin = metrics_check(c, &trainer->metrics) && trainer_prepare(c, trainer) &&
                     (self->is_repeat || replace_lost_copy(c, trainer)) &&
                     (!trainer->job->yields || audit_at_boundary(c, trainer));
    if (may_begin && !self->is_repeat && trainer_abandons(trainer))
        return abandon(self);
    self->started_at = clock_monotonic();
    self->earlier_delays = communicator_set_sum_delays(trainer->job->communicators);
    if (may_begin && audit_and_save(c, trainer, self->is_repeat))
        compute(c, trainer);
    if (!decide(c, self)) {
        job_drain_collectives(c); /* which fails the job, and so ends what waits for this worker */
        pass_finish_all(c, trainer->work.plan);
        return false;
    }
    double committed_at = clock_monotonic();
    apply(c, self);
    trainer->update_seconds = clock_monotonic() - committed_at;
    trainer->last_loss = self->report.loss;
    self->report.seconds = clock_monotonic() - self->started_at;
    write_metrics(c, self);
    return true;
}

static void note_training_modes(hp_module *m) {
    m->was_training_in_step = m->is_training;
    for (size_t i = 0; i < m->child_count; i++)
        note_training_modes(m->children[i]);
}

static void swap_training_modes(hp_module *m) {
    bool was_training = m->was_training_in_step;
    m->was_training_in_step = m->is_training;
    m->is_training = was_training;
    for (size_t i = 0; i < m->child_count; i++)
        swap_training_modes(m->children[i]);
}

bool step_catch_up(hp_ctx *c, hp_trainer *self) {
    const agenda *told = &self->agenda;
    if (self->optimizer->steps_done >= told->reached.steps_done)
        return true;
    step again = {.trainer = self, .is_repeat = true};
    bool was_stopped = told->is_stopped;
    self->agenda.is_stopped = false;
    swap_training_modes(self->optimizer->model);
    while (self->optimizer->steps_done < told->reached.steps_done && take(c, &again))
        continue;
    swap_training_modes(self->optimizer->model);
    self->agenda.is_stopped = was_stopped;
    return ctx_ok(c);
}

hp_status hp_trainer_step(hp_ctx *c, hp_trainer *trainer, hp_step_report *report) {
    if (c && trainer)
        guard_absorb_loss(c, trainer);
    if (!ctx_require(c, trainer, "the trainer") || !job_of(c))
        return hp_check(c);
    step self = {.trainer = trainer};
    if (trainer_guards(trainer))
        note_training_modes(trainer->optimizer->model);
    /* A report that cannot be written is found out now, while the step can still be refused. */
    if (!SIZED_WRITE(c, report, &self.report, "hp_step_report"))
        job_drain_collectives(c);
    else if (retryable_run(
                 c, &(retryable){
                        .kind = ACT_STEP, .attempt = take, .user = &self, .result = &self.report}))
        SIZED_WRITE(c, report, &self.report, "hp_step_report");
    trainer->undecided = NULL;
    return c->status;
}
