/* Measures a model's loss on the workers that would train it. */
#include <math.h>

#include "comm/job/retryable.h"
#include "runtime/sized.h"
#include "train/trainer.h"

static void evaluate(hp_ctx *c, executor *work, int64_t micro_batches, hp_evaluation *result) {
    pipeline_schedule order = {0};
    random_state outer = c->random;
    work->assigned = assignment_of(work->plan, micro_batches);
    work->statistics = step_statistics_create(c, micro_batches, 0, 0);
    if (work->statistics && executor_make_schedule(c, work, &order))
        executor_run(c, work, &order);
    if (!ctx_ok(c))
        job_drain_collectives(c);
    if (pass_finish_all(c, work->plan) && work->statistics &&
        step_statistics_all_reduce(c, work->statistics))
        *result = (hp_evaluation){.size = 0,
                                  .loss = step_statistics_mean_loss(work->statistics),
                                  .targets = (int64_t)*work->statistics->targets};
    random_resume(c, &outer);
    pipeline_schedule_destroy(c, &order);
    object_release(c, work->statistics);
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
    if (retryable_run(c, &(retryable){.kind = ACT_EVALUATION,
                                      .attempt = attempt,
                                      .user = &self,
                                      .result = &self.found}))
        SIZED_WRITE(c, result, &self.found, "hp_evaluation");
    return c->status;
}
