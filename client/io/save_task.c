/* Writes the shards, copies them to where they are missing, and commits. A worker that cannot write
 * goes on with the calls, so that all end together and with its reason. */
#include "io/save_task.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

static const job *job_in(const save_task *self) {
    return self->home->job;
}

static bool make_call(save_task *self, collective *call, const char *label) {
    text_copy(call->signature.label, sizeof call->signature.label, label);
    call->signature.dtype = HP_UINT8;
    if (!lane_run_aside(self->home->group->lane, call, &self->why))
        self->status = HP_ERROR_JOB;
    return self->status == HP_OK;
}

static bool share_outcomes(save_task *self, const char *label) {
    collective call = {{.count = sizeof self->own, .kind = HPD__CALL__KIND__ALL_GATHER},
                       &self->own,
                       self->outcomes};
    if (!make_call(self, &call, label))
        return false;
    for (int64_t rank = 0; rank < job_in(self)->size; rank++) {
        self->shards[rank] = self->outcomes[rank].shard;
        if (*self->outcomes[rank].why.text) {
            self->status = HP_ERROR_FILE;
            return FAIL(&self->why, "the checkpoint is not saved, as rank %" PRId64 " failed: %s",
                        rank, self->outcomes[rank].why.text);
        }
    }
    return true;
}

static void measure_shard(save_task *self) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) {
        failure_format(&self->own.why, "out of memory for a checksum");
        return;
    }
    XXH3_64bits_reset(state);
    for (size_t i = 0; i < self->segment_count; i++) {
        XXH3_64bits_update(state, self->segments[i].data, self->segments[i].bytes);
        self->own.shard.bytes += (int64_t)self->segments[i].bytes;
    }
    self->own.shard.hash = XXH3_64bits_digest(state);
    XXH3_freeState(state);
}

static void write_shard(save_task *self) {
    if (!folder_make(self->folder.text, &self->own.why))
        return;
    output_file file;
    output_open(&file, shard_path(self->folder.text, (size_t)job_in(self)->rank).text);
    for (size_t i = 0; i < self->segment_count; i++)
        output_write(&file, self->segments[i].data, self->segments[i].bytes);
    output_commit(&file, &self->own.why);
}

static void fill_chunk(const save_task *self, span wanted) {
    int64_t start = 0;
    for (const save_segment *each = self->segments; each < self->segments + self->segment_count;
         start += (int64_t)(each++)->bytes) {
        int64_t first = max_i64(start, wanted.first);
        int64_t end = min_i64(start + (int64_t)each->bytes, wanted.first + wanted.count);
        if (first < end)
            memcpy(self->chunks + (first - wanted.first), each->data + (first - start),
                   (size_t)(end - first));
    }
}

static bool is_foreign(const save_task *self, int32_t keeper, int64_t rank) {
    return self->home->map.leaders[rank] != keeper;
}

/* Each sends its next chunk. Returns false when none is left, and after a failure. */
static bool send_round(save_task *self, int32_t keeper, int64_t round) {
    const job *joined = job_in(self);
    for (int64_t rank = 0; rank < joined->size; rank++) {
        span all = {0, is_foreign(self, keeper, rank) ? self->shards[rank].bytes : 0};
        span part = span_piece(all, (int64_t)self->chunk_bytes, round);
        self->starts[rank + 1] = self->starts[rank] + part.count;
        if (rank == joined->rank)
            fill_chunk(self, part);
    }
    char *received = joined->rank == keeper ? self->chunks + self->chunk_bytes : NULL;
    uint64_t counts_hash = XXH3_64bits(self->starts, (size_t)joined->size * sizeof *self->starts);
    collective call = {{.count = self->starts[joined->size],
                        .counts_hash = counts_hash | 1,
                        .root = keeper,
                        .kind = HPD__CALL__KIND__GATHER},
                       self->chunks,
                       received,
                       .starts = self->starts};
    if (call.signature.count == 0 || !make_call(self, &call, "a copy of the checkpoint"))
        return false;
    for (int64_t rank = 0; received && rank < joined->size; rank++)
        output_write(&self->copies[rank], received + self->starts[rank],
                     (size_t)collective_part(&call, (int32_t)rank).count);
    return true;
}

/* The keeper gets the shards of the workers that do not see its folder. */
static void copy_to(save_task *self, int32_t keeper) {
    int64_t copies = job_in(self)->rank == keeper ? job_in(self)->size : 0;
    for (int64_t rank = 0; rank < copies; rank++)
        if (is_foreign(self, keeper, rank))
            output_open(&self->copies[rank], shard_path(self->folder.text, (size_t)rank).text);
    for (int64_t round = 0; send_round(self, keeper, round); round++)
        continue;
    for (int64_t rank = 0; rank < copies; rank++) {
        if (is_foreign(self, keeper, rank) && self->status == HP_OK)
            output_commit(&self->copies[rank], &self->own.why);
        else if (is_foreign(self, keeper, rank))
            output_abandon(&self->copies[rank]);
    }
}

static bool write_all_shards(save_task *self) {
    const folder_map *map = &self->home->map;
    measure_shard(self);
    if (folder_map_is_kept(map, job_in(self)->rank))
        write_shard(self);
    if (!share_outcomes(self, "the checkpoint's shards") || map->keeper_count == 1)
        return self->status == HP_OK;
    for (int i = 0; i < map->keeper_count && self->status == HP_OK; i++)
        copy_to(self, map->keepers[i]);
    return self->status == HP_OK && share_outcomes(self, "the checkpoint's copies");
}

void *save_task_run(void *task) {
    save_task *self = task;
    const hp_checkpoints *home = self->home;
    int64_t rank = job_in(self)->rank;
    bool is_keeper = home->map.leaders[rank] == rank && folder_map_is_kept(&home->map, rank);
    if (write_all_shards(self)) {
        if (is_keeper)
            manifest_write(self->folder.text, self->keys, self->shards, job_in(self)->size,
                           &self->own.why);
        share_outcomes(self, "the checkpoint's manifest");
    }
    if (is_keeper && self->status == HP_OK)
        checkpoint_prune(home->folder.text, home->spoiled, home->options.keep);
    else if (is_keeper)
        checkpoint_prune(home->folder.text, (span){0}, INT64_MAX);
    self->is_done = true;
    return NULL;
}
