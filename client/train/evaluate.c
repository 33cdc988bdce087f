/* hp_module_evaluate: measures a model's loss, forward only, on the workers that would train it. */
#include <math.h>

#include "comm/job/retryable.h"
#include "runtime/sized.h"
#include "train/trainer.h"

static void evaluate(hp_ctx *c, executor *work, int64_t micro_batches, hp_evaluation *result) {
    pipeline_schedule schedule = {0};
    random_state outer = c->random;
    work->assigned = assignment_of(work->plan, micro_batches);
    work->statistics = step_statistics_create(c, micro_batches, 0, 0);
    if (work->statistics && executor_make_schedule(c, work, &schedule))
        executor_run(c, work, &schedule);
    if (!ctx_ok(c))
        job_drain_collectives(c);
    if (pass_finish_all(c, work->plan) && work->statistics &&
        step_statistics_all_reduce(c, work->statistics))
        *result = (hp_evaluation){.loss = step_statistics_mean_loss(work->statistics),
                                  .targets = (int64_t)*work->statistics->targets};
    random_resume(c, &outer);
    pipeline_schedule_destroy(c, &schedule);
    object_release(c, work->statistics);
}

typedef struct evaluation_call {
    hp_module *model;
    hp_summed_loss loss;
    void *payload;
    int64_t micro_batches;
    hp_evaluation found;
} evaluation_call;

static bool attempt(hp_ctx *c, void *user) {
    evaluation_call *self = user;
    executor work = {
        .plan = parallel_of(c, self->model), .loss = self->loss, .payload = self->payload};
    if (work.plan)
        evaluate(c, &work, self->micro_batches, &self->found);
    object_release(c, work.plan);
    if (self->found.targets == 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the evaluation has no targets in any micro-batch");
    return ctx_ok(c);
}

/* The result of an evaluation that this worker has missed, or that the job has left out. */
static void blank_evaluation(void *result, int64_t steps_done) {
    (void)steps_done;
    *(hp_evaluation *)result = (hp_evaluation){.loss = NAN};
}

hp_status hp_module_evaluate(hp_ctx *c, hp_module *model, hp_summed_loss loss, void *payload,
                             int64_t micro_batches, hp_evaluation *result) {
    if (!loss)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the loss function is NULL");
    if (!ctx_require(c, result, "hp_module_evaluate: result") ||
        !trainer_read_micro_batches(c, &micro_batches) || !job_of(c))
        return hp_check(c);
    evaluation_call self = {.model = model,
                            .loss = loss,
                            .payload = payload,
                            .micro_batches = micro_batches,
                            .found = {.loss = NAN}};
    _Static_assert(sizeof self.found <= REPLAY_RESULT_SIZE, "the replay log keeps it");
    retryable operation = {.name = "an evaluation",
                           .attempt = attempt,
                           .user = &self,
                           .result = &self.found,
                           .result_size = sizeof self.found,
                           .blank_result = blank_evaluation,
                           .only_measures = true};
    if (retryable_run(c, &operation))
        SIZED_WRITE(c, result, &self.found, "hp_evaluation");
    return c->status;
}
