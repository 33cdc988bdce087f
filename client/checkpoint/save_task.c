/* Writes the shards, copies them to where they are missing, and commits. A worker that cannot write
 * goes on with the calls, so that all end together and with its reason. */
#include "checkpoint/save_task.h"

#include "common/files/parts.h"
#include "runtime/launcher_signal.h"

static const job *job_in(const save_task *self) {
    return self->home->job;
}

static bool make_call(save_task *self, collective *call, const char *label) {
    text_copy(call->signature.label, sizeof call->signature.label, label);
    call->signature.dtype = HP_UINT8;
    self->awaits_others = true;
    if (!communicator_run_exclusive(self->home->group->communicator, call, &self->why))
        self->status = HP_ERROR_JOB;
    self->awaits_others = false;
    return self->status == HP_OK;
}

static bool share_outcomes(save_task *self, const char *label) {
    collective call = {
        .signature = {.count = sizeof self->own, .kind = HPD__CALL__KIND__ALL_GATHER},
        .input = &self->own,
        .output = self->outcomes};
    if (!make_call(self, &call, label))
        return false;
    for (int64_t place = 0; place < job_in(self)->size; place++) {
        self->shards[place] = self->outcomes[place].shard;
        if (*self->outcomes[place].why.text) {
            self->status = HP_ERROR_FILE;
            return FAIL(&self->why, "the checkpoint is not saved, as rank %u failed: %s",
                        job_in(self)->active_ranks[place], self->outcomes[place].why.text);
        }
    }
    return true;
}

/* A recovery waits for this thread, and the save cannot end in another generation. */
static bool is_wanted(const save_task *self) {
    const control *link = job_in(self)->control;
    return !link || control_state_of(link) == CONTROL_SOUND;
}

static void write_shard(save_task *self) {
    if (!folder_make(self->folder.text, &self->own.why))
        return;
    output_file file;
    output_open(&file, shard_path(self->folder.text, (size_t)job_in(self)->place).text);
    for (size_t i = 0; i < self->shard.count && is_wanted(self); i++)
        shard_writer_write(&self->shard, i, &file);
    if (is_wanted(self))
        output_commit(&file, &self->own.why);
    else
        output_abandon(&file);
}

static bool is_foreign(const save_task *self, int32_t holder, int64_t place) {
    return self->home->map.leaders[place] != holder;
}

/* Each sends its next chunk. Returns false when none is left, and after a failure. */
static bool send_round(save_task *self, int32_t holder, int64_t round) {
    const job *joined = job_in(self);
    for (int64_t place = 0; place < joined->size; place++) {
        span all = {.first = 0,
                    .count = is_foreign(self, holder, place) ? self->shards[place].bytes : 0};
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
    if (call.signature.count == 0 || !make_call(self, &call, "a copy of the checkpoint"))
        return false;
    for (int64_t place = 0; received && place < joined->size; place++)
        output_write(&self->copies[place], received + self->starts[place],
                     (size_t)collective_part(&call, (int32_t)place).count);
    launcher_signal_progress();
    return true;
}

/* The keeper gets the shards of the workers that do not see its folder. */
static void copy_to(save_task *self, int32_t holder) {
    int64_t copies = job_in(self)->place == holder ? job_in(self)->size : 0;
    for (int64_t place = 0; place < copies; place++)
        if (is_foreign(self, holder, place))
            output_open(&self->copies[place], shard_path(self->folder.text, (size_t)place).text);
    for (int64_t round = 0; send_round(self, holder, round); round++)
        continue;
    for (int64_t place = 0; place < copies; place++) {
        if (is_foreign(self, holder, place) && self->status == HP_OK)
            output_commit(&self->copies[place], &self->own.why);
        else if (is_foreign(self, holder, place))
            output_abandon(&self->copies[place]);
    }
}

static bool write_all_shards(save_task *self) {
    const folder_map *map = &self->home->map;
    shard_writer_measure(&self->shard, &self->own.shard, &self->own.why);
    if (folder_map_sees_holder(map, job_in(self)->place))
        write_shard(self);
    if (!share_outcomes(self, "the checkpoint's shards") || map->holder_count == 1)
        return self->status == HP_OK;
    for (int i = 0; i < map->holder_count && self->status == HP_OK; i++)
        copy_to(self, map->holders[i]);
    return self->status == HP_OK && share_outcomes(self, "the checkpoint's copies");
}

/* For the first worker that sees a folder. */
static void tidy_folder(const save_task *self, bool is_holder) {
    const hp_checkpoints *home = self->home;
    const char *parent = home->folder.text;
    if (self->status != HP_OK) {
        if (is_holder && !path_exists(path_in(self->folder.text, MANIFEST_NAME).text))
            checkpoint_remove(self->folder.text);
        return;
    }
    if (is_holder)
        checkpoint_prune(parent, self->id, home->damaged, home->options.keep);
    else
        holders_write_note(home, self->id.step);
    parts_prune(parent, self->id.step);
}

void *save_task_run(void *task) {
    save_task *self = task;
    const folder_map *map = &self->home->map;
    int64_t place = job_in(self)->place;
    bool is_leader = map->leaders[place] == place;
    bool is_holder = is_leader && folder_map_sees_holder(map, place);
    if (write_all_shards(self)) {
        if (is_holder)
            manifest_write(path_in(self->folder.text, MANIFEST_NAME).text, self->keys, self->shards,
                           job_in(self)->size, &self->own.why);
        share_outcomes(self, "the checkpoint's manifest");
    }
    if (is_leader)
        tidy_folder(self, is_holder);
    self->is_done = true;
    sem_post(&self->done);
    return NULL;
}
