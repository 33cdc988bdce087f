/* Compares a run's estimate with the memory that its workers have, and chooses what to give up. */
#include "hptrain/setup/fit.h"

#include <inttypes.h>
#include <string.h>

#include "common/layout/axis_role.h"
#include "common/layout/mesh.h"
#include "common/program/log.h"
#include "hptrain/setup/data.h"
#include "hptrain/setup/device.h"
#include "hptrain/setup/memory.h"
#include "hptrain/setup/remedies.h"
#include "hptrain/setup/trial.h"

/* The fact of the job from which a newcomer learns what the others have chosen. */
#define RECOMPUTE_FACT "what is recomputed to fit in memory"
#define ALL_BLOCKS "all blocks"

/* What this worker needs, and what it finds. */
typedef struct memory_balance {
    hp_memory_estimate own;
    memory_kind kind;    /* the GPU's if that is short, and otherwise the host's */
    hp_memory_room room; /* of that kind */
} memory_balance;

static hp_memory_room find_room(hp_ctx *c, const hptrain_run *self, memory_kind kind,
                                int64_t bytes) {
    hp_memory_room room = {sizeof room};
    if (kind == MEMORY_OF_DEVICE)
        hp_training_find_device_room(c, bytes, 0, &room);
    else
        hp_training_find_room(c, bytes, self->settings.memory_limit, &room);
    return room;
}

static bool is_short(const hp_memory_room *room) {
    return room->needed > room->limit;
}

/* A worker on the CPU looks for both rooms too, as others of its job may have GPUs. */
static memory_balance measure(hp_ctx *c, const hptrain_run *self) {
    hp_memory_estimate own = {sizeof own};
    hp_training_estimate_memory(c, &self->plan, &own);
    hp_memory_room host = find_room(c, self, MEMORY_OF_HOST, trial_need(&own, MEMORY_OF_HOST));
    hp_memory_room gpu = find_room(c, self, MEMORY_OF_DEVICE, trial_need(&own, MEMORY_OF_DEVICE));
    return is_short(&gpu) ? (memory_balance){.own = own, .kind = MEMORY_OF_DEVICE, .room = gpu}
                          : (memory_balance){.own = own, .kind = MEMORY_OF_HOST, .room = host};
}

static bool may_choose(const hptrain_settings *s) {
    return !s->is_recompute_given && s->activation_budget == 0;
}

static phrase describe_need(const hp_memory_room *room) {
    return phrase_format(
        "%s %s, but %s is %s",
        room->workers == 1 ? "it needs"
                           : phrase_format("the %" PRId64 " workers here need", room->workers).text,
        phrase_bytes((double)room->needed).text, room->name,
        phrase_bytes((double)room->limit).text);
}

/* A newcomer cannot ask the others, and so sees no neighbour's need. It does as they have chosen.
 * It may also recompute alone, except under tensor parallelism, where a block has collective
 * calls. */
static bool choose_as_newcomer(hp_ctx *c, bool is_short_alone) {
    hp_scope_begin(c);
    const char *chosen = hp_job_agreed(c, RECOMPUTE_FACT);
    bool recomputes = *chosen ? strcmp(chosen, ALL_BLOCKS) == 0 : is_short_alone;
    hp_scope_end(c);
    return recomputes;
}

/* The workers choose alike. A step goes at the pace of the slowest anyway. */
static bool choose_recompute(hp_ctx *c, const hptrain_run *self, const hp_memory_room *room) {
    int64_t recomputes = may_choose(&self->settings) && is_short(room);
    hp_comm_options options = {sizeof options, .label = "who is short of memory"};
    if (hp_job_is_newcomer(c))
        recomputes = choose_as_newcomer(c, recomputes);
    else
        hp_comm_all_reduce(c, &recomputes, &recomputes, 1, HP_INT64, HP_COMM_MAX, &options);
    if (recomputes || self->settings.is_tensor_parallel)
        hp_job_agree(c, RECOMPUTE_FACT, recomputes ? ALL_BLOCKS : "nothing");
    return recomputes;
}

static void report_recompute(const memory_balance *before, const memory_balance *after) {
    int64_t needed = before->kind == MEMORY_OF_DEVICE
                         ? after->own.device_total * before->room.workers
                         : after->room.needed;
    log_line(LOG_LEVEL_INFO,
             "%s. So the blocks are recomputed, as with --recompute full: that takes %s and a "
             "little more time, and gives the same weights",
             is_short(&before->room) ? describe_need(&before->room).text
                                     : "the job is short of memory",
             phrase_bytes((double)needed).text);
}

static hp_status refuse(hp_ctx *c, const hptrain_run *self, const memory_balance *found) {
    const hp_memory_estimate *own = &found->own;
    int64_t longest = data_planned_length(self);
    bool may_be_record = self->settings.given_length == 0 && longest > HP_DATASET_TEXT_LENGTH;
    phrase record = phrase_format(
        ". The longest record has %" PRId64 " tokens; --seq-len cuts it shorter", longest + 1);
    failure advice =
        remedies_describe(c, self, found->kind, trial_need(own, found->kind), &found->room);
    return run_fail(
        c, HP_ERROR_MEMORY,
        "the run does not fit in memory: %s. This worker's share is %s of weights, "
        "%s of gradients, %s of optimizer state and %s of activations%s%s. %s",
        describe_need(&found->room).text, phrase_bytes((double)own->weights).text,
        phrase_bytes((double)own->gradients).text, phrase_bytes((double)own->optimizer).text,
        phrase_bytes((double)own->activations).text,
        self->settings.recompute == RECOMPUTE_FULL ? ", with every block recomputed" : "",
        may_be_record ? record.text : "", advice.text);
}

hp_status fit_in_memory(hp_ctx *c, hptrain_run *self) {
    self->save_options = (hp_checkpoints_save_options){sizeof self->save_options};
    memory_balance first = measure(c, self);
    memory_balance found = first;
    if (choose_recompute(c, self, &first.room)) {
        bool recomputes = may_choose(&self->settings);
        if (recomputes) {
            self->settings.recompute = RECOMPUTE_FULL;
            memory_wrap_blocks(c, self, false);
        }
        found = measure(c, self);
        bool is_reporter = hp_check(c) == HP_OK && (hp_job_leads(c) || hp_job_is_newcomer(c));
        if (recomputes && is_reporter && !is_short(&found.room))
            report_recompute(&first, &found);
    }
    hp_memory_room with_snapshot =
        find_room(c, self, MEMORY_OF_HOST, found.own.total - found.own.shared);
    if (hp_check(c) != HP_OK)
        return hp_check(c);
    if (is_short(&found.room))
        return refuse(c, self, &found);
    self->save_options.waits = is_short(&with_snapshot);
    if (self->save_options.waits)
        log_line(LOG_LEVEL_WARNING, "there is no memory for a snapshot, so training waits while a "
                                    "checkpoint is written");
    return HP_OK;
}

/* ---- In a dry run ---- */

/* How many of the run's workers have the same part of the base weights. */
static int64_t count_replicas(const hptrain_run *self) {
    mesh_description parsed;
    mesh_parse(&parsed, MESH_USUAL_NAME, self->axes.text, &(failure){""});
    const Hpd__Axis *data = mesh_axis_with_role(&parsed.mesh, AXIS_DATA);
    const Hpd__Axis *shard = mesh_axis_with_role(&parsed.mesh, AXIS_SHARD);
    if (self->settings.zero == HIGHEST_ZERO)
        return data && shard ? data->size : 1;
    return (int64_t)(data ? data->size : 1) * (shard ? shard->size : 1);
}

/* Replicas on the CPU share their base weights. */
void fit_add_rank(run_need *need, const hptrain_run *self, const hp_memory_estimate *estimate) {
    int64_t shareable = self->plans_for_gpu ? 0 : estimate->base_weights;
    need->host +=
        estimate->total - estimate->snapshot - shareable + shareable / count_replicas(self);
    need->device = max_i64(need->device, estimate->device_total);
}

static run_need need_with_recompute(hp_ctx *c, hptrain_run trial) {
    run_need needed = {0};
    trial.settings.recompute = RECOMPUTE_FULL;
    for (int64_t rank = 0; rank < trial.settings.workers; rank++) {
        hp_memory_estimate estimate = {sizeof estimate};
        trial_estimate(c, trial, rank, &estimate);
        fit_add_rank(&needed, &trial, &estimate);
    }
    return needed;
}

/* Only the leader of a dry run comes here, so in a job of several it cannot look for a room. */
static hp_memory_room foretell_room(hp_ctx *c, const hptrain_run *self, run_need needed,
                                    memory_kind kind) {
    const hptrain_settings *s = &self->settings;
    if (kind == MEMORY_OF_HOST && s->memory_limit > 0)
        return (hp_memory_room){.size = sizeof(hp_memory_room),
                                .needed = needed.host,
                                .limit = s->memory_limit,
                                .workers = s->workers,
                                .name = "the limit given"};
    if (hp_job_size(c) > 1 || (kind == MEMORY_OF_HOST ? s->workers > 1 : !device_is_gpu(c)))
        return (hp_memory_room){.size = sizeof(hp_memory_room)};
    return find_room(c, self, kind, kind == MEMORY_OF_HOST ? needed.host : needed.device);
}

static void foretell(hp_ctx *c, const hptrain_run *self, run_need needed, memory_kind kind) {
    hp_memory_room room = foretell_room(c, self, needed, kind);
    if (hp_check(c) != HP_OK || !is_short(&room))
        return;
    if (!may_choose(&self->settings)) {
        log_line(LOG_LEVEL_INFO, "%s. So here the run would stop", describe_need(&room).text);
        return;
    }
    run_need recomputing = need_with_recompute(c, *self);
    int64_t less = kind == MEMORY_OF_HOST ? recomputing.host : recomputing.device;
    if (hp_check(c) == HP_OK)
        log_line(LOG_LEVEL_INFO, "%s. So here the run would try --recompute full, which takes %s%s",
                 describe_need(&room).text, phrase_bytes((double)less).text,
                 less > room.limit ? " and is still too much" : "");
}

void fit_foretell(hp_ctx *c, const hptrain_run *self, run_need needed) {
    foretell(c, self, needed, MEMORY_OF_DEVICE);
    foretell(c, self, needed, MEMORY_OF_HOST);
}
