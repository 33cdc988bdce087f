/* Takes the most workers on offer that a step keeps busy and whose replicas fit in memory. */
#include "hptrain/worker_choice.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/worker_choices.h"
#include "hptrain/setup/trial.h"

/* The share of a step that workers may idle because they have fewer micro-batches than others. */
static const double MOST_IDLE = 1.0 / 8;

/* The share of a machine's or a cgroup's memory that the replicas may take. The rest is for other
 * programs and the page cache, since fewer workers with more threads are hardly slower. */
static const double MOST_MEMORY = 0.8;

bool worker_choice_is_asked(void) {
    return getenv(WORKER_CHOICES_VARIABLE) != NULL;
}

static void print_answer(int64_t workers, const char *reason) {
    printf("%" PRId64 " %s\n", workers, reason);
}

bool worker_choice_answer_from_flags(const hptrain_settings *s) {
    if (s->mesh)
        print_answer(s->workers, "as --mesh asks");
    else if (s->command != COMMAND_TRAIN || s->verifies)
        print_answer(1, "as this is no training");
    return s->mesh || s->command != COMMAND_TRAIN || s->verifies;
}

static bool keeps_busy(int64_t micro_batches, int64_t workers) {
    int64_t places = round_up(micro_batches, workers);
    return workers <= micro_batches &&
           (double)(places - micro_batches) <= MOST_IDLE * (double)places;
}

/* Rank 0 has the most micro-batches and the largest shards. */
static bool fits(hp_ctx *c, const hptrain_run *self, int64_t workers, phrase *reason) {
    hptrain_run trial = *self;
    trial.settings.workers = workers;
    trial.axes = trial_data_parallel_axes(workers);
    hp_memory_estimate estimate = {sizeof estimate};
    hp_memory_room room = {sizeof room};
    trial_estimate(c, trial, 0, &estimate);
    hp_training_find_room(c, estimate.total, self->settings.memory_limit, &room);
    int64_t shared = self->settings.zero < HIGHEST_ZERO ? estimate.base_weights : 0;
    double needed = (double)(estimate.total - shared) * (double)workers + (double)shared;
    if (needed <= (double)room.limit * (self->settings.memory_limit > 0 ? 1 : MOST_MEMORY))
        return true;
    *reason =
        phrase_format("as %" PRId64 " would need %s, and %s is %s", workers,
                      phrase_bytes(needed).text, room.name, phrase_bytes((double)room.limit).text);
    return false;
}

hp_status worker_choice_answer(hp_ctx *c, const hptrain_run *self) {
    int64_t micro_batches = self->settings.global_batch / self->settings.micro_batch;
    int64_t chosen = 1;
    phrase reason = {""};
    for (char *rest = getenv(WORKER_CHOICES_VARIABLE); chosen == 1 && rest;) {
        int64_t workers = strtoll(rest, &rest, 10);
        rest = *rest == ',' ? rest + 1 : NULL;
        if (workers <= 1)
            break;
        if (keeps_busy(micro_batches, workers))
            chosen = fits(c, self, workers, &reason) ? workers : 1;
        else if (!*reason.text)
            reason = phrase_format("as a step has %" PRId64 " micro-batch%s", micro_batches,
                                   micro_batches == 1 ? "" : "es");
    }
    if (hp_check(c) == HP_OK)
        print_answer(chosen, reason.text);
    return run_flush_output(c);
}
