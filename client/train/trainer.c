/* Builds a trainer's assignment of micro-batches, its schedule and its gradient buckets, and has
 * the small hp_trainer_* calls. setup.c makes a trainer, and step.c is its step. */
#include "train/trainer.h"

#include <inttypes.h>

#include "train/recovery/retry.h"

bool trainer_read_micro_batches(hp_ctx *c, int64_t *count) {
    if (*count == 0)
        *count = 1;
    return (*count >= 1 && *count <= TREE_MAX_TERMS) ||
           REJECT(c, "a step can have 1 to %d micro-batches, not %" PRId64, TREE_MAX_TERMS, *count);
}

bool trainer_prepare(hp_ctx *c, const hp_trainer *self) {
    return optimizer_prepare(c, self->optimizer) &&
           parallel_check_current(c, self->work.plan, self->optimizer->model);
}

replica_part trainer_own_part(const hp_trainer *self) {
    mesh_location own = mesh_own_location(self->work.plan->mesh);
    return replica_part_at(self->work.plan, &own);
}

bool trainer_make_parts(hp_ctx *c, hp_trainer *self) {
    executor *work = &self->work;
    const parameter_list *buffers = module_list(c, self->optimizer->model, ROLE_BUFFER);
    if (!buffers)
        return false;
    work->assigned = assignment_of(work->plan, self->micro_batches);
    work->buffers =
        buffer_sync_create(c, buffers, work->assigned.micro_batches, !executor_is_reporter(work));
    work->statistics = step_statistics_create(c, work->assigned.micro_batches,
                                              (int64_t)buffers->count, self->optimizer->slot_count);
    work->gradients = gradients_create(c, work->plan, self->optimizer, &work->assigned);
    return work->gradients && executor_make_schedule(c, work, &self->schedule) &&
           gradients_allocate(c, work->gradients);
}

void trainer_free_parts(hp_ctx *c, hp_trainer *self) {
    executor *work = &self->work;
    pipeline_schedule_destroy(c, &self->schedule);
    object_release(c, work->statistics);
    object_release(c, work->gradients);
    object_release(c, work->buffers);
    self->schedule = (pipeline_schedule){0};
    *work = (executor){.plan = work->plan, .loss = work->loss, .payload = work->payload};
}

int64_t hp_trainer_steps_done(const hp_trainer *trainer) {
    if (!trainer)
        return 0;
    const recovery *progress = &trainer->recovery;
    if (retry_is_cut_short(trainer->context, progress))
        return trainer->optimizer->steps_done - 1; /* so that the loop comes to another step */
    bool is_following = recovery_is_installed(progress) && !progress->handler.is_busy &&
                        recovery_is_following(progress);
    return is_following ? progress->own.steps_done : trainer->optimizer->steps_done;
}

void hp_trainer_request_stop(hp_trainer *trainer) {
    if (trainer)
        recovery_request_stop(&trainer->recovery);
}

hp_status hp_trainer_record(hp_ctx *c, hp_trainer *trainer, const char *name, double value) {
    /* A worker that follows the others has got what they have recorded. */
    if (ctx_require(c, trainer, "the trainer") && !trainer->job->skips_collectives)
        metrics_record(c, &trainer->metrics, name, value);
    return hp_check(c);
}
