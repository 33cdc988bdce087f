/* Measures a model's loss on the workers that would train it. */
#include <math.h>

#include "comm/act.h"
#include "runtime/sized.h"
#include "train/trainer.h"

static void evaluate(hp_ctx *c, executor *work, int64_t micro_batches, hp_evaluation *result) {
    timetable order = {0};
    random_state outer = c->random;
    work->dealt = deal_of(work->plan, micro_batches);
    work->tally = tally_create(c, micro_batches, 0, 0);
    if (work->tally && executor_make_timetable(c, work, &order))
        executor_run(c, work, &order);
    if (!ctx_ok(c))
        job_drain_collectives(c);
    if (pass_rest(c, work->plan) && work->tally && tally_share(c, work->tally))
        *result = (hp_evaluation){.size = 0,
                                  .loss = tally_mean_loss(work->tally),
                                  .targets = (int64_t)*work->tally->targets};
    random_resume(c, &outer);
    timetable_destroy(c, &order);
    object_release(c, work->tally);
}

typedef struct evaluation {
    hp_module *model;
    hp_summed_loss loss;
    void *payload;
    int64_t micro_batches;
    hp_evaluation found;
} evaluation;

static bool attempt(hp_ctx *c, void *user) {
    evaluation *self = user;
    executor work = {
        .plan = parallel_of(c, self->model), .loss = self->loss, .payload = self->payload};
    if (work.plan)
        evaluate(c, &work, self->micro_batches, &self->found);
    object_release(c, work.plan);
    if (self->found.targets == 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the evaluation has no targets in any micro-batch");
    return ctx_ok(c);
}

hp_status hp_module_evaluate(hp_ctx *c, hp_module *model, hp_summed_loss loss, void *payload,
                             int64_t micro_batches, hp_evaluation *result) {
    if (!loss)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the loss function is NULL");
    if (!ctx_require(c, result, "the evaluation to fill") ||
        !trainer_read_micro_batches(c, &micro_batches) || !job_of(c))
        return hp_check(c);
    evaluation self = {.model = model,
                       .loss = loss,
                       .payload = payload,
                       .micro_batches = micro_batches,
                       .found = {.loss = NAN}};
    if (act_perform(c, &(act){.kind = ACT_EVALUATION,
                              .attempt = attempt,
                              .user = &self,
                              .result = &self.found}))
        SIZED_WRITE(c, result, &self.found, "hp_evaluation");
    return c->status;
}
