/* The life of a save's thread: it writes the shards, copies them to the hosts that hold
 * checkpoints, and commits the manifest. A worker that cannot write goes on with the collective
 * calls, so that all end together and with its reason. */
#include "checkpoint/save_task.h"

#include <semaphore.h>

#include "checkpoint/holders.h"
#include "checkpoint/shard_writer.h"
#include "checkpoint/state_manifest.h"
#include "common/clock.h"
#include "common/files/parts.h"
#include "runtime/launcher_signal.h"

static const double SECONDS_BETWEEN_SIGNALS = 0.25;
static const int64_t ALL_CHUNKS_BYTES = 8 * MIB;
static const int64_t SMALLEST_CHUNK_BYTES = 64 * KIB;

/* How one worker's writing has gone, as it tells the others. */
typedef struct save_outcome {
    shard_record shard;
    failure why; /* empty if all is well */
} save_outcome;

/* One save. The context's thread allocates and frees all of it. */
typedef struct save_task {
    background_thread thread;
    const hp_checkpoints *checkpoints; /* of which the thread reads only what cannot change */
    checkpoint_id earlier;             /* stays the newest checkpoint if this save fails */
    checkpoint_id id;
    file_path folder;
    json_t *keys; /* of the manifest */
    shard_writer shard;

    /* Arrays with an element for each place: */
    save_outcome *outcomes;
    shard_record *shards;
    int64_t *starts;     /* of the chunks in a round, and one more for their end */
    output_file *copies; /* only on a holder, and only if there are two holders */
    size_t chunk_bytes;  /* that a worker sends a holder in one round */
    char *chunks;        /* this worker's chunk, and on a holder one more for each place */

    save_outcome own;
    hp_status status;
    failure why;
    atomic_bool awaits_others; /* the thread waits for workers whose disks may be slower */
    atomic_bool is_done;
    sem_t done; /* is posted once `is_done` is set */
} save_task;

/* ---- On the save's thread ---- */

static const job *job_of_task(const save_task *self) {
    return self->checkpoints->job;
}

static bool run_collective(save_task *self, collective *call, const char *label) {
    text_copy(call->signature.label, sizeof call->signature.label, label);
    call->signature.dtype = HP_UINT8;
    self->awaits_others = true;
    if (!communicator_run_exclusive(self->checkpoints->group->communicator, call, &self->why))
        self->status = HP_ERROR_JOB;
    self->awaits_others = false;
    return self->status == HP_OK;
}

static bool gather_outcomes(save_task *self, const char *label) {
    collective call = {
        .signature = {.count = sizeof self->own, .kind = HPD__CALL__KIND__ALL_GATHER},
        .input = &self->own,
        .output = self->outcomes};
    if (!run_collective(self, &call, label))
        return false;
    for (int64_t place = 0; place < job_of_task(self)->size; place++) {
        self->shards[place] = self->outcomes[place].shard;
        if (*self->outcomes[place].why.text) {
            self->status = HP_ERROR_FILE;
            return FAIL(&self->why, "the checkpoint is not saved, as rank %u failed: %s",
                        job_of_task(self)->active_ranks[place], self->outcomes[place].why.text);
        }
    }
    return true;
}

/* A recovery waits for this thread, and the save cannot end in another generation. */
static bool is_wanted(const save_task *self) {
    const control *link = job_of_task(self)->control;
    return !link || control_state_of(link) == CONTROL_SOUND;
}

static void write_shard(save_task *self) {
    if (!folder_make(self->folder.text, &self->own.why))
        return;
    output_file file;
    output_open(&file, shard_path(self->folder.text, (size_t)job_of_task(self)->place).text);
    for (size_t i = 0; i < self->shard.count && is_wanted(self); i++)
        shard_writer_write(&self->shard, i, &file);
    if (is_wanted(self))
        output_commit(&file, &self->own.why);
    else
        output_abandon(&file);
}

static bool must_send_to(const save_task *self, int32_t holder, int64_t place) {
    return self->checkpoints->map.leaders[place] != holder;
}

/* Gathers the next chunk of each shard on a holder. Returns false when none is left, and after a
 * failure. */
static bool send_round(save_task *self, int32_t holder, int64_t round) {
    const job *joined = job_of_task(self);
    for (int64_t place = 0; place < joined->size; place++) {
        span all = {.count = must_send_to(self, holder, place) ? self->shards[place].bytes : 0};
        span part = span_piece(all, (int64_t)self->chunk_bytes, round);
        self->starts[place + 1] = self->starts[place] + part.count;
        if (place == joined->place)
            shard_writer_read(&self->shard, part, self->chunks);
    }
    char *received = joined->place == holder ? self->chunks + self->chunk_bytes : NULL;
    collective call = {
        .signature = {.count = self->starts[joined->size],
                      .counts_hash = signature_hash_parts(self->starts, joined->size),
                      .root = holder,
                      .kind = HPD__CALL__KIND__GATHER},
        .input = self->chunks,
        .output = received,
        .starts = self->starts};
    if (call.signature.count == 0 || !run_collective(self, &call, "a copy of the checkpoint"))
        return false;
    for (int64_t place = 0; received && place < joined->size; place++)
        output_write(&self->copies[place], received + self->starts[place],
                     (size_t)collective_part(&call, (int32_t)place).count);
    launcher_signal_progress();
    return true;
}

/* Gives a holder the shards of the workers that do not see its folder. */
static void copy_to(save_task *self, int32_t holder) {
    int64_t copies = job_of_task(self)->place == holder ? job_of_task(self)->size : 0;
    for (int64_t place = 0; place < copies; place++)
        if (must_send_to(self, holder, place))
            output_open(&self->copies[place], shard_path(self->folder.text, (size_t)place).text);
    for (int64_t round = 0; send_round(self, holder, round); round++)
        continue;
    for (int64_t place = 0; place < copies; place++) {
        if (must_send_to(self, holder, place) && self->status == HP_OK)
            output_commit(&self->copies[place], &self->own.why);
        else if (must_send_to(self, holder, place))
            output_abandon(&self->copies[place]);
    }
}

static bool write_all_shards(save_task *self) {
    const folder_map *map = &self->checkpoints->map;
    shard_writer_measure(&self->shard, &self->own.shard, &self->own.why);
    if (folder_map_sees_holder(map, job_of_task(self)->place))
        write_shard(self);
    if (!gather_outcomes(self, "the checkpoint's shards") || map->holder_count == 1)
        return self->status == HP_OK;
    for (int i = 0; i < map->holder_count && self->status == HP_OK; i++)
        copy_to(self, map->holders[i]);
    return self->status == HP_OK && gather_outcomes(self, "the checkpoint's copies");
}

static void write_manifest(save_task *self) {
    checkpoint_note_previous(self->checkpoints->folder.text, self->id.step, self->keys);
    manifest_write(path_in(self->folder.text, MANIFEST_NAME).text, self->keys, self->shards,
                   job_of_task(self)->size, &self->own.why);
}

/* Removes a failed save, or what a sound one makes needless. A folder's leader calls it. */
static void tidy_folder(const save_task *self, bool is_holder) {
    const hp_checkpoints *checkpoints = self->checkpoints;
    const char *parent = checkpoints->folder.text;
    if (self->status != HP_OK) {
        if (is_holder && !path_exists(path_in(self->folder.text, MANIFEST_NAME).text))
            checkpoint_remove(self->folder.text);
        return;
    }
    if (is_holder)
        checkpoint_prune(parent, self->id, checkpoints->damaged, checkpoints->options.keep);
    else
        holders_write_note(checkpoints, self->id.step);
    parts_prune(parent, self->id.step);
}

static void *run_task(void *task) {
    save_task *self = task;
    const folder_map *map = &self->checkpoints->map;
    int64_t place = job_of_task(self)->place;
    bool is_leader = map->leaders[place] == place;
    bool is_holder = is_leader && folder_map_sees_holder(map, place);
    if (write_all_shards(self)) {
        if (is_holder)
            write_manifest(self);
        gather_outcomes(self, "the checkpoint's manifest");
    }
    if (is_leader)
        tidy_folder(self, is_holder);
    self->is_done = true;
    sem_post(&self->done);
    return NULL;
}

/* ---- On the context's thread ---- */

/* The steps of each of the optimizer's slots, for memory_free. Only the pipeline stages that hold a
 * parameter have counted its steps. */
static int64_t *count_steps(hp_ctx *c, const hp_optimizer *optimizer) {
    int64_t *steps = memory_array(c, (size_t)optimizer->slot_count, sizeof *steps);
    for (int64_t i = 0; steps && i < optimizer->slot_count; i++)
        steps[i] = optimizer->slots[i].steps;
    hp_comm_all_reduce(
        c, steps, steps, optimizer->slot_count, HP_INT64, HP_COMM_MAX,
        &(hp_comm_options){sizeof(hp_comm_options), .label = "the optimizer's steps"});
    return steps;
}

static void allocate_buffers(hp_ctx *c, save_task *task) {
    const folder_map *folders = &task->checkpoints->map;
    const job *joined = job_of_task(task);
    size_t size = (size_t)joined->size;
    task->outcomes = memory_array(c, size, sizeof *task->outcomes);
    task->shards = memory_array(c, size, sizeof *task->shards);
    if (folders->holder_count == 1)
        return;
    bool is_holder = joined->place == folders->holders[0] || joined->place == folders->holders[1];
    task->starts = memory_array(c, size + 1, sizeof *task->starts);
    task->copies = is_holder ? memory_array(c, size, sizeof *task->copies) : NULL;
    task->chunk_bytes = (size_t)max_i64(ALL_CHUNKS_BYTES / joined->size, SMALLEST_CHUNK_BYTES);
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

void checkpoints_start_save(hp_ctx *c, hp_checkpoints *self, const state_list *state,
                            const hp_optimizer *optimizer, bool copies) {
    save_task *task = memory_array(c, 1, sizeof *task);
    if (!task)
        return;
    checkpoint_id id = {.serial = self->last_serial + 1,
                        .step = optimizer ? optimizer->steps_done : 0};
    task->checkpoints = self;
    task->earlier = self->newest;
    task->id = id;
    sem_init(&task->done, 0, 0);
    task->folder = checkpoint_path(self->folder.text, id);
    int64_t *steps = optimizer ? count_steps(c, optimizer) : NULL;
    task->keys = checkpoints_describe_state(c, self, state, optimizer, id.step, steps);
    memory_free(c, steps);
    shard_writer_init(c, &task->shard, state, NULL, copies);
    allocate_buffers(c, task);
    if (!ctx_ok(c) || !job_start_thread(c, &task->thread, "hp-checkpoint", run_task, task)) {
        destroy_task(c, task);
        return;
    }
    self->saving = task;
    self->found_is_stale = true;
    self->newest = id;
    self->last_serial = id.serial;
    self->asked_serial = id.serial;
    self->lacks_copy = false;
    for (int64_t place = 0; place < self->job->size; place++)
        self->has_newest[place] = folder_map_sees_holder(&self->map, place);
}

/* The launcher hears of this worker's own writing from the save's thread, and of the others' from
 * here. */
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
    job_spread_error(c, self->job); /* which ends the thread's collective calls */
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
