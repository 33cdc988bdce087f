/* Ends a run: checks the weights, and writes the metrics' last line. */
#include "comm/job/vote.h"
#include "parallel/full_state.h"
#include "runtime/process.h"
#include "runtime/sized.h"
#include "train/trainer.h"

typedef struct ending {
    hp_trainer *trainer;
    hp_run_report result;
} ending;

static bool check_weights(hp_ctx *c, void *user) {
    ending *self = user;
    hp_trainer *trainer = self->trainer;
    if (!metrics_check(c, &trainer->metrics) || !trainer_prepare(c, trainer) ||
        !audit_replicas(c, trainer))
        return false;
    self->result.weights_hash = full_state_hash(c, trainer->work.plan, trainer->optimizer->model);
    phrase checksum = describe_hash(self->result.weights_hash);
    Hpd__Vote vote = trainer_make_vote(trainer, HPD__VOTE__KIND__CALL);
    vote.subject = (char *)"the check of the weights";
    vote.checksum = checksum.text;
    vote.peak_rss = (uint64_t)process_peak_rss();
    ruling given;
    if (!vote_for(c, &vote, &given))
        return false;
    self->result.peak_rss_bytes = (int64_t)given.peak_rss;
    metrics_note_written(&trainer->metrics);
    return true;
}

/* The line comes first, since after the vote nobody would write it for a leader that is lost. */
static bool close_run(hp_ctx *c, void *user) {
    const ending *self = user;
    hp_trainer *trainer = self->trainer;
    bool may_have_line = trainer->job->reconfigurations > 0;
    if (hp_job_leads(c) && (!may_have_line || !metrics_is_done(&trainer->metrics)))
        metrics_write_done(&trainer->metrics, trainer->optimizer->steps_done, &self->result);
    Hpd__Vote vote = trainer_make_vote(trainer, HPD__VOTE__KIND__FINISH);
    vote.is_complete = trainer->steps > 0 && trainer->optimizer->steps_done >= trainer->steps;
    return metrics_check(c, &trainer->metrics) && vote_for(c, &vote, NULL);
}

hp_status hp_trainer_finish(hp_ctx *c, hp_trainer *trainer, hp_run_report *report) {
    if (!ctx_require(c, trainer, "the trainer") || !job_of(c) ||
        (trainer->checkpoints && hp_checkpoints_wait(c, trainer->checkpoints) != HP_OK))
        return hp_check(c);
    ending self = {.trainer = trainer};
    if (retryable_run(c, &(retryable){.kind = ACT_LAST_CHECK,
                                      .attempt = check_weights,
                                      .user = &self,
                                      .result = &self.result}) &&
        retryable_run(c, &(retryable){.kind = ACT_FINISH, .attempt = close_run, .user = &self})) {
        guard_resign(trainer);
        SIZED_WRITE(c, report, &self.result, "hp_run_report");
    }
    return c->status;
}
