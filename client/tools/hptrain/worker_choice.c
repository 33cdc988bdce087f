/* Takes the most workers on offer that a step keeps busy and whose replicas fit in memory. */
#include "hptrain/worker_choice.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/worker_choices.h"
#include "common/text/device_name.h"
#include "hptrain/setup/device.h"
#include "hptrain/setup/trial.h"

/* The share of a step that workers may idle because they have fewer micro-batches than others. */
static const double MOST_IDLE = 1.0 / 8;

/* The same, where that keeps every worker within a NUMA node. */
static const double MOST_IDLE_WITHIN_NODES = 1.0 / 4;

/* The share of a machine's or a cgroup's memory that the replicas may take. The rest is for other
 * programs and the page cache, since fewer workers with more threads are hardly slower. */
static const double MOST_MEMORY = 0.8;

/* The value of hpctl's flag, or NULL. */
static char *offers;

void worker_choice_take_question(int *argc, char **argv) {
    size_t length = strlen(WORKER_CHOICES_FLAG);
    if (*argc < 2 || strncmp(argv[*argc - 1], WORKER_CHOICES_FLAG, length) != 0)
        return;
    offers = argv[--*argc] + length;
    argv[*argc] = NULL;
}

bool worker_choice_is_asked(void) {
    return offers != NULL;
}

static void print_answer(int64_t workers, const char *reason) {
    printf("%" PRId64 " %s\n", workers, reason);
}

bool worker_choice_answer_from_flags(const hptrain_settings *s) {
    if (s->mesh)
        print_answer(s->workers, "as --mesh asks");
    else if (s->command != COMMAND_TRAIN)
        print_answer(1, "as this is no training");
    return s->mesh || s->command != COMMAND_TRAIN;
}

static bool keeps_busy(int64_t micro_batches, int64_t replicas, double most_idle) {
    int64_t places = round_up(micro_batches, replicas);
    return replicas <= micro_batches &&
           (double)(places - micro_batches) <= most_idle * (double)places;
}

/* Rank 0 has the most micro-batches and the largest shards. */
static bool fits(hp_ctx *c, const hptrain_run *self, int64_t workers, int64_t tensor_parallel,
                 phrase *reason) {
    hptrain_run trial = *self;
    trial.settings.workers = workers;
    trial.settings.is_model_divided |= tensor_parallel > 1;
    trial.axes = trial_axes(workers, tensor_parallel);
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

/* What a number on offer has to meet. */
typedef struct choice_rule {
    int64_t tensor_parallel;
    int64_t fewest;
    double most_idle;
    bool may_straddle;
} choice_rule;

typedef struct worker_offer {
    int64_t workers;
    bool straddles;
} worker_offer;

/* Moves `rest` past the next offer. One of 0 workers ends the list. */
static worker_offer read_offer(char **rest) {
    worker_offer next = {.workers = strtoll(*rest, rest, 10)};
    next.straddles = **rest == WORKER_CHOICES_STRADDLES;
    *rest += next.straddles;
    *rest += **rest == ',';
    return next;
}

/* The first offer that meets the rule, or all zeros. `reason` tells what is wrong with more. */
static worker_offer find_offer(hp_ctx *c, const hptrain_run *self, choice_rule rule,
                               phrase *reason) {
    int64_t micro_batches = self->settings.global_batch / self->settings.micro_batch;
    char *rest = offers;
    for (worker_offer next; (next = read_offer(&rest)).workers >= rule.fewest;) {
        if (next.workers % rule.tensor_parallel != 0 || (next.straddles && !rule.may_straddle))
            continue;
        bool is_busy =
            keeps_busy(micro_batches, next.workers / rule.tensor_parallel, rule.most_idle);
        if (is_busy && fits(c, self, next.workers, rule.tensor_parallel, reason))
            return next;
        if (!is_busy && !*reason->text)
            *reason = phrase_format("as a step has %" PRId64 " micro-batch%s", micro_batches,
                                    micro_batches == 1 ? "" : "es");
    }
    return (worker_offer){0};
}

/* The cores do not matter to workers with GPUs: there is one for each GPU that a step keeps busy.
 */
static hp_status answer_for_gpus(hp_ctx *c, const hptrain_settings *s, int64_t tensor_parallel) {
    int64_t micro_batches = s->global_batch / s->micro_batch;
    int64_t gpus = device_name_is_gpu_kind(s->device) ? hp_device_count(c, s->device) : 1;
    int64_t replicas = max_i64(gpus / tensor_parallel, 1);
    while (replicas > 1 && !keeps_busy(micro_batches, replicas, MOST_IDLE))
        replicas--;
    phrase reason =
        phrase_format("as it has %" PRId64 " GPU%s and a step has %" PRId64 " micro-batch%s", gpus,
                      gpus == 1 ? "" : "s", micro_batches, micro_batches == 1 ? "" : "es");
    if (hp_check(c) == HP_OK)
        print_answer(replicas * tensor_parallel, reason.text);
    return run_flush_output(c);
}

hp_status worker_choice_answer(hp_ctx *c, const hptrain_run *self, int64_t tensor_parallel) {
    if (device_is_gpu(c))
        return answer_for_gpus(c, &self->settings, tensor_parallel);
    phrase reason = {""};
    choice_rule rule = {.tensor_parallel = tensor_parallel,
                        .fewest = tensor_parallel + 1,
                        .most_idle = MOST_IDLE,
                        .may_straddle = true};
    worker_offer chosen = find_offer(c, self, rule, &reason);
    if (chosen.straddles) {
        rule.fewest = divide_up(chosen.workers, 2);
        rule.most_idle = MOST_IDLE_WITHIN_NODES;
        rule.may_straddle = false;
        worker_offer local = find_offer(c, self, rule, &(phrase){""});
        if (local.workers > 0) {
            reason = phrase_format("as %" PRId64 " would straddle NUMA nodes", chosen.workers);
            chosen = local;
        }
    }
    if (tensor_parallel > 1 && !*reason.text)
        reason = phrase_format("as the run had tp=%" PRId64, tensor_parallel);
    if (hp_check(c) == HP_OK)
        print_answer(max_i64(chosen.workers, tensor_parallel), reason.text);
    return run_flush_output(c);
}
