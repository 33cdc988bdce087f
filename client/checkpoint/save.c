/* Deals the state among the workers that hold it, takes the snapshot, and starts the writer. */
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "checkpoint/save_task.h"
#include "comm/job/retryable.h"
#include "common/clock.h"
#include "runtime/launcher_signal.h"
#include "runtime/sized.h"

static const double SECONDS_BETWEEN_SIGNALS = 0.25;
static const int64_t ALL_CHUNKS_BYTES = 8 * MIB;
static const int64_t SMALLEST_CHUNK_BYTES = 64 * KIB;

/* What a worker has of one item. Workers with the same tile have the same hash. */
typedef struct offer {
    uint64_t tile_hash;
    int64_t bytes;
    int64_t place;
} offer;

static offer make_offer(const state_item *entry, int64_t place) {
    tile own = tensor_tile(entry->like);
    return (offer){.tile_hash = XXH3_64bits(own.stripes, (size_t)own.rank * sizeof *own.stripes),
                   .bytes = entry->own ? (int64_t)tensor_local_bytes(entry->own) : 0,
                   .place = place};
}

static int compare_offers(const void *first, const void *second) {
    const offer *a = first;
    const offer *b = second;
    if (a->tile_hash != b->tile_hash)
        return a->tile_hash < b->tile_hash ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

/* Gives each tile to the holder that has the least to write so far. Returns whether this worker
 * gets one. */
static bool deal_item(offer *offers, int64_t count, int64_t *loads, int64_t own_place) {
    qsort(offers, (size_t)count, sizeof *offers, compare_offers);
    bool is_own = false;
    for (const offer *next = offers; next < offers + count;) {
        const offer *chosen = NULL;
        for (uint64_t hash = next->tile_hash; next < offers + count && next->tile_hash == hash;
             next++)
            if (next->bytes > 0 && (!chosen || loads[next->place] < loads[chosen->place]))
                chosen = next;
        if (chosen)
            loads[chosen->place] += chosen->bytes;
        is_own = is_own || (chosen && chosen->place == own_place);
    }
    return is_own;
}

/* Leaves `own` set only in the items that this worker writes. */
static bool deal_state(hp_ctx *c, state_list *state) {
    size_t size = (size_t)c->comm->job->size;
    offer *all = memory_array(c, size * state->count + size, sizeof *all);
    int64_t *loads = memory_array(c, size, sizeof *loads);
    if (all && loads) {
        offer *own = all + (size_t)c->comm->job->place * state->count;
        for (size_t i = 0; i < state->count; i++)
            own[i] = make_offer(&state->items[i], c->comm->job->place);
        hp_comm_all_gather(
            c, own, all, (int64_t)(state->count * sizeof *all), HP_UINT8,
            &(hp_comm_options){sizeof(hp_comm_options), .group = NULL, .label = "who saves what"});
    }
    for (size_t i = 0; all && loads && ctx_ok(c) && i < state->count; i++) {
        offer *of_item = all + size * state->count;
        for (size_t place = 0; place < size; place++)
            of_item[place] = all[place * state->count + i];
        if (!deal_item(of_item, (int64_t)size, loads, c->comm->job->place))
            state->items[i].own = NULL;
    }
    memory_free(c, all);
    memory_free(c, loads);
    return ctx_ok(c);
}

/* Only the stages that hold a parameter have counted its steps. NULL after an error. */
static int64_t *count_steps(hp_ctx *c, const hp_optimizer *optimizer) {
    int64_t *steps = memory_array(c, (size_t)optimizer->slot_count, sizeof *steps);
    for (int64_t i = 0; steps && i < optimizer->slot_count; i++)
        steps[i] = optimizer->slots[i].steps;
    hp_comm_all_reduce(c, steps, steps, optimizer->slot_count, HP_INT64, HP_COMM_MAX,
                       &(hp_comm_options){sizeof(hp_comm_options), .group = NULL,
                                          .label = "the optimizer's steps"});
    return steps;
}

static bool describe_optimizer(json_t *keys, const hp_optimizer *optimizer, const int64_t *steps) {
    for (int64_t i = 0; i < optimizer->slot_count; i++) {
        const optimizer_slot *slot = &optimizer->slots[i];
        json_t *group =
            json_pack("{sI sf sf}", "steps", (json_int_t)(steps ? steps[i] : slot->steps),
                      "learning_rate", slot->learning_rate, "weight_decay", slot->weight_decay);
        if (json_object_set_new(json_object_get(keys, "groups"), slot->parameter.path->text,
                                group) != 0)
            return false;
    }
    return json_object_set_new(json_object_get(keys, "settings"), HP_HORIZON_SETTING,
                               json_sprintf("%" PRId64, optimizer->schedule.steps)) == 0;
}

json_t *checkpoints_describe_state(hp_ctx *c, const hp_checkpoints *self, const state_list *state,
                                   const hp_optimizer *optimizer, int64_t step,
                                   const int64_t *slot_steps) {
    json_t *keys = json_pack("{sI sI sf so s{} s{}}", "run", (json_int_t)self->run, "step",
                             (json_int_t)step, "time", clock_unix(), "settings",
                             json_deep_copy(self->settings), "tensors", "groups");
    bool is_whole = keys != NULL;
    for (const state_item *entry = state->items; is_whole && entry < state->items + state->count;
         entry++) {
        const shape *whole = &entry->like->shape;
        json_t *described = tensor_info_to_json(entry->like->dtype, whole->sizes, whole->rank);
        is_whole =
            json_object_set_new(json_object_get(keys, "tensors"), entry->name, described) == 0 &&
            json_object_set_new(described, "role", json_string(entry->role)) == 0;
    }
    if (!is_whole || (optimizer && !describe_optimizer(keys, optimizer, slot_steps)))
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for a checkpoint's manifest");
    return keys;
}

static void make_room(hp_ctx *c, save_task *task) {
    const folder_map *folders = &task->home->map;
    size_t size = (size_t)c->comm->job->size;
    task->outcomes = memory_array(c, size, sizeof *task->outcomes);
    task->shards = memory_array(c, size, sizeof *task->shards);
    if (folders->holder_count == 1)
        return;
    bool is_holder =
        c->comm->job->place == folders->holders[0] || c->comm->job->place == folders->holders[1];
    task->starts = memory_array(c, size + 1, sizeof *task->starts);
    task->copies = is_holder ? memory_array(c, size, sizeof *task->copies) : NULL;
    task->chunk_bytes =
        (size_t)max_i64(ALL_CHUNKS_BYTES / c->comm->job->size, SMALLEST_CHUNK_BYTES);
    task->chunks = memory_array(c, is_holder ? size + 1 : 1, task->chunk_bytes);
}

static void destroy_task(hp_ctx *c, save_task *task) {
    shard_writer_destroy(c, &task->shard);
    json_decref(task->keys);
    sem_destroy(&task->done);
    memory_free(c, task->outcomes);
    memory_free(c, task->shards);
    memory_free(c, task->starts);
    memory_free(c, task->copies);
    memory_free(c, task->chunks);
    memory_free(c, task);
}

static void start(hp_ctx *c, hp_checkpoints *self, const state_list *state,
                  const hp_optimizer *optimizer, bool copies) {
    save_task *task = memory_array(c, 1, sizeof *task);
    if (!task)
        return;
    checkpoint_id id = {.serial = self->last_serial + 1,
                        .step = optimizer ? optimizer->steps_done : 0};
    task->home = self;
    task->earlier = self->newest;
    task->id = id;
    sem_init(&task->done, 0, 0);
    task->folder = checkpoint_path(self->folder.text, id);
    int64_t *steps = optimizer ? count_steps(c, optimizer) : NULL;
    task->keys = checkpoints_describe_state(c, self, state, optimizer, id.step, steps);
    memory_free(c, steps);
    shard_writer_init(c, &task->shard, state, NULL, copies);
    make_room(c, task);
    if (!ctx_ok(c) || !job_start_thread(c, &task->thread, "hp-checkpoint", save_task_run, task)) {
        destroy_task(c, task);
        return;
    }
    self->saving = task;
    self->has_saved = true;
    self->newest = id;
    self->last_serial = id.serial;
    self->asked_serial = id.serial;
    self->lacks_copy = false;
    for (int64_t place = 0; place < c->comm->job->size; place++)
        self->has_newest[place] = folder_map_sees_holder(&self->map, place);
}

/* The launcher hears of this worker's own writing from the writer, and of the others' from here. */
static void await_writer(save_task *task) {
    while (!task->is_done) {
        struct timespec until = clock_to_timespec(clock_unix() + SECONDS_BETWEEN_SIGNALS);
        if (sem_timedwait(&task->done, &until) != 0 && task->awaits_others)
            launcher_signal_progress();
    }
}

bool checkpoints_finish_save(hp_ctx *c, hp_checkpoints *self) {
    save_task *task = self->saving;
    if (!task)
        return ctx_ok(c);
    job_spread_error(c, self->job); /* which ends the writer's calls */
    await_writer(task);
    job_join_thread(c, self->job, &task->thread);
    if (task->status != HP_OK) {
        ctx_set_error(c, task->status, "%s", task->why.text);
        self->newest = task->earlier;
    } else {
        self->best_known = holders_of_save(self, task->id.step);
    }
    if (task->status == HP_ERROR_FILE)
        self->asked_serial = 0;
    destroy_task(c, task);
    self->saving = NULL;
    return ctx_ok(c);
}

bool checkpoints_poll(hp_ctx *c, hp_checkpoints *self) {
    return self->saving && self->saving->is_done ? checkpoints_finish_save(c, self) : ctx_ok(c);
}

typedef struct save_call {
    hp_checkpoints *home;
    hp_module *model;
    hp_optimizer *optimizer;
    hp_checkpoints_save_options options;
} save_call;

static bool save(hp_ctx *c, void *user) {
    const save_call *call = user;
    hp_checkpoints *self = call->home;
    if (!checkpoints_reconfigure(c, self) || !checkpoints_finish_save(c, self))
        return false;
    int64_t step = call->optimizer ? call->optimizer->steps_done : 0;
    if (step < hp_checkpoints_step(self))
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "cannot save step %" PRId64 " beside %s, which a load would take instead; "
                        "save to another folder",
                        step, checkpoint_path(self->folder.text, self->newest).text);
    if (call->options.skips_saved_step && step == hp_checkpoints_step(self) && !self->lacks_copy) {
        self->asked_serial = 0;
        return true;
    }
    state_list state = {0};
    if (checkpoints_require_optimizer(c, self, call->optimizer) &&
        state_list_add_model(c, &state, call->model, self->options.skips_frozen) &&
        (!call->optimizer || state_list_add_optimizer(c, &state, call->optimizer)) &&
        deal_state(c, &state))
        start(c, self, &state, call->optimizer, !call->options.waits);
    memory_free(c, state.items);
    if (call->options.waits)
        checkpoints_finish_save(c, self);
    return ctx_ok(c);
}

void checkpoints_keep_for_retry(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                                hp_optimizer *optimizer,
                                const hp_checkpoints_save_options *options) {
    object_retain(model);
    object_retain(optimizer);
    object_release(c, self->model);
    object_release(c, self->optimizer);
    self->model = model;
    self->optimizer = optimizer;
    self->last_options = *options;
}

hp_status hp_checkpoints_save(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                              hp_optimizer *optimizer, const hp_checkpoints_save_options *given) {
    save_call call = {.home = self, .model = model, .optimizer = optimizer};
    if (!SIZED_READ(c, &call.options, given, "hp_checkpoints_save_options") ||
        !checkpoints_check_call(c, self, model, optimizer))
        return hp_check(c);
    if (self->options.only_loads)
        ctx_set_error(c, HP_ERROR_STATE, "%s was opened only to load", self->folder.text);
    if (c->comm->job->recovery_handler)
        checkpoints_keep_for_retry(c, self, model, optimizer, &call.options);
    retryable_run(c, &(retryable){.name = "the start of a checkpoint",
                                  .saves_state = true,
                                  .attempt = save,
                                  .user = &call});
    return c->status;
}

static bool wait_for_save(hp_ctx *c, void *user) {
    hp_checkpoints *self = user;
    if (!checkpoints_reconfigure(c, self) || !checkpoints_finish_save(c, self) ||
        !checkpoints_save_was_cut_off(self))
        return ctx_ok(c);
    if (!self->can_save_again)
        return CTX_FAIL(
            c, HP_ERROR_STATE,
            "the last save to %s was cut off when the job's workers changed; save again",
            self->folder.text);
    save_call again = {.home = self,
                       .model = self->model,
                       .optimizer = self->optimizer,
                       .options = self->last_options};
    again.options.waits = true;
    again.options.skips_saved_step = false;
    return save(c, &again);
}

hp_status hp_checkpoints_wait(hp_ctx *c, hp_checkpoints *self) {
    if (ctx_require(c, self, "the checkpoints"))
        retryable_run(c, &(retryable){.name = "the wait for a checkpoint",
                                      .attempt = wait_for_save,
                                      .user = self});
    return hp_check(c);
}
