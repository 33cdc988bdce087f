/* Registers the model and the trainer's settings with hpd, which compares all workers'. */
#include "train/agreement.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "checkpoint/checkpoints.h"
#include "parallel/full_state.h"
#include "parallel/registry/publish.h"

/* A job's later trainers have settings of their own. */
static void agree(hp_ctx *c, const char *name, phrase value) {
    int64_t earlier = c->comm->job->trainers;
    hp_job_agree(
        c, earlier == 0 ? name : phrase_format("%s of trainer %" PRId64, name, earlier + 1).text,
        value.text);
}

static phrase describe_trained(const hp_optimizer *optimizer, bool with_groups) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < optimizer->slot_count; i++) {
        const char *path = optimizer->slots[i].parameter.path->text;
        const double group[] = {optimizer->slots[i].learning_rate,
                                optimizer->slots[i].weight_decay};
        hash = XXH3_64bits_withSeed(path, strlen(path), hash);
        if (with_groups)
            hash = XXH3_64bits_withSeed(group, sizeof group, hash);
    }
    return phrase_format("%" PRId64 " whose names%s have %s", optimizer->slot_count,
                         with_groups ? " and groups" : "", recovery_describe_hash(hash).text);
}

/* Agrees on what training or a checkpoint may change. A newcomer gets that from the job instead. */
static void agree_on_state(hp_ctx *c, hp_trainer *self) {
    starting_state *start = &self->recovery.log.start;
    start->steps_done = self->optimizer->steps_done;
    agree(c, "the optimizer's groups", describe_trained(self->optimizer, true));
    agree(c, "the steps done", phrase_format("%" PRId64, start->steps_done));
    if (self->job->size == 1)
        return;
    start->weights_hash = full_state_hash(c, self->work.plan, self->optimizer->model);
    start->is_hashed = true;
    agree(c, "the starting weights", recovery_describe_hash(start->weights_hash));
}

/* A load may have replaced the length of the cosine schedule, from a checkpoint that a newcomer's
 * disk lacks. */
static void share_horizon(hp_ctx *c, const hp_trainer *self) {
    hp_schedule *schedule = &self->optimizer->schedule;
    if (!self->checkpoints || self->checkpoints->options.keeps_schedule ||
        schedule->kind != HP_SCHEDULE_COSINE)
        return;
    if (job_is_outside(c) && hp_checkpoints_step(self->checkpoints) < 0)
        text_to_integer(hp_job_agreed(c, HP_HORIZON_SETTING), &schedule->steps);
    else if (hp_checkpoints_step(self->checkpoints) >= 0)
        agree(c, HP_HORIZON_SETTING, phrase_format("%" PRId64, schedule->steps));
}

static void agree_on_validation(hp_ctx *c, const hp_trainer *self) {
    if (self->validate)
        agree(c, "the validations",
              phrase_format("every %" PRId64 " steps%s%s", self->validate_every,
                            self->validates_at_start ? ", and at the start" : "",
                            self->optimizer->keeps_best ? ", keeping the best weights" : ""));
}

/* The facts go from the particular to the general, so that the first difference found is the
 * telling one. */
bool agreement_reach(hp_ctx *c, hp_trainer *self) {
    const hp_optimizer *optimizer = self->optimizer;
    const parameter_list *all = module_list(c, optimizer->model, ROLE_PARAMETER);
    const parameter_list *buffers = module_list(c, optimizer->model, ROLE_BUFFER);
    phrase prefix = self->job->trainers > 0 ? phrase_format("%" PRId64 ":", self->job->trainers + 1)
                                            : (phrase){""};
    agree(c, "the parallel plan", parallel_describe(self->work.plan));
    if (!all || !buffers ||
        !registry_publish_model(c, prefix.text, self->work.plan, optimizer->model))
        return false;
    agree(c, "the number of parameters",
          phrase_format("%zu, and %zu buffers", all->count, buffers->count));

    agree(c, "the seed", phrase_format("%" PRIu64, c->random.seed));
    agree(c, "the micro-batches in a step", phrase_format("%" PRId64, self->micro_batches));
    share_horizon(c, self);
    agree(c, "the optimizer", optimizer_describe(optimizer));
    agree(c, "the parameters that train", describe_trained(optimizer, false));
    agree(c, "the steps between checkpoints", phrase_format("%" PRId64, self->checkpoint_every));
    agree(c, "the steps between audits", phrase_format("%" PRId64, self->audit_every));
    agree_on_validation(c, self);
    agree(c, "a stop",
          phrase_format("%s the step", self->recovery.abandons_steps ? "to abandon" : "to finish"));
    if (!job_is_outside(c))
        agree_on_state(c, self);
    self->job->trainers++;
    return ctx_ok(c);
}
