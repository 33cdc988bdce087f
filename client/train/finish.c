/* hp_trainer_finish, which ends a run: it checks the weights, and writes the metrics' last line. */
#include "comm/job/vote.h"
#include "optim/best_weights.h"
#include "parallel/full_state.h"
#include "runtime/process.h"
#include "runtime/sized.h"
#include "train/audit.h"
#include "train/recovery/retry.h"
#include "train/validation.h"

static const char CHECK_OF_WEIGHTS[] = "the check of the weights";

typedef struct finish_call {
    hp_trainer *trainer;
    hp_run_report result;
} finish_call;

static bool check_weights(hp_ctx *c, void *user) {
    finish_call *self = user;
    hp_trainer *trainer = self->trainer;
    if (!metrics_check(c, &trainer->metrics) || !trainer_prepare(c, trainer) ||
        !validation_catch_up(c, trainer) || !audit_replicas(c, trainer))
        return false;
    validation_swap_best(c, trainer);
    self->result.weights_hash = full_state_hash(c, trainer->work.plan, trainer->optimizer->model);
    validation_swap_best(c, trainer);
    phrase checksum = recovery_describe_hash(self->result.weights_hash);
    Hpd__Vote vote = recovery_make_vote(&trainer->recovery, HPD__VOTE__KIND__CALL);
    vote.subject = (char *)CHECK_OF_WEIGHTS;
    vote.checksum = checksum.text;
    vote.peak_rss = (uint64_t)process_peak_rss();
    commit_decision decided;
    if (!vote_to_commit(c, &vote, &decided))
        return false;
    self->result.peak_rss_bytes = (int64_t)decided.peak_rss;
    metrics_note_written(&trainer->metrics);
    return true;
}

/* The metrics' line comes first: after the vote nobody would write it for a leader that is lost. */
static bool close_run(hp_ctx *c, void *user) {
    const finish_call *self = user;
    hp_trainer *trainer = self->trainer;
    bool may_have_line = trainer->job->reconfigurations > 0;
    if (hp_job_leads(c) && (!may_have_line || !metrics_is_done(&trainer->metrics)))
        metrics_write_done(&trainer->metrics, trainer->optimizer->steps_done, &self->result);
    Hpd__Vote vote = recovery_make_vote(&trainer->recovery, HPD__VOTE__KIND__FINISH);
    vote.is_complete = trainer->steps > 0 && trainer->optimizer->steps_done >= trainer->steps;
    return metrics_check(c, &trainer->metrics) && vote_to_commit(c, &vote, NULL);
}

hp_status hp_trainer_finish(hp_ctx *c, hp_trainer *trainer, hp_run_report *report) {
    if (!ctx_require(c, trainer, "the trainer") || !job_of(c) ||
        (trainer->checkpoints && hp_checkpoints_wait(c, trainer->checkpoints) != HP_OK))
        return hp_check(c);
    finish_call self = {.trainer = trainer};
    _Static_assert(sizeof self.result <= REPLAY_RESULT_SIZE, "the replay log keeps it");
    retryable check = {.name = CHECK_OF_WEIGHTS,
                       .attempt = check_weights,
                       .user = &self,
                       .result = &self.result,
                       .result_size = sizeof self.result,
                       .ends_run = true};
    retryable end = {
        .name = "the end of the run", .attempt = close_run, .user = &self, .ends_run = true};
    if (retryable_run(c, &check) && retryable_run(c, &end)) {
        retry_uninstall(&trainer->recovery);
        best_weights_restore(c, trainer->optimizer);
        SIZED_WRITE(c, report, &self.result, "hp_run_report");
    }
    return c->status;
}
