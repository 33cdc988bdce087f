/* Collects the parts of an emergency save from hosts that share no folder: finds the best whole
 * set, and sends it to the first worker. */
#include "checkpoint/parts_gather.h"

#include <inttypes.h>

#include "common/files/parts.h"
#include "common/files/shard.h"

enum { NOBODY = INT32_MAX };
static const int64_t CHUNK_BYTES = 8 * MIB;
static const hp_comm_options LABELLED = {.size = sizeof LABELLED, .label = "a checkpoint's parts"};

static bool leads_folder(const hp_checkpoints *self) {
    return self->map.leaders[self->job->place] == self->job->place;
}

/* The best set below `limit` that any worker sees, if it has more steps than every checkpoint. */
static parts_id choose_set(hp_ctx *c, const hp_checkpoints *self, parts_id limit) {
    typedef struct folder_contents {
        parts_id set;
        checkpoint_id best;
    } folder_contents;
    folder_contents own = {0};
    if (leads_folder(self)) {
        own.set = parts_find_below(self->folder.text, limit);
        checkpoint_find_best(self->folder.text, self->damaged, &own.best, &(failure){""});
    }
    folder_contents *all = memory_array(c, (size_t)self->job->size, sizeof *all);
    hp_comm_all_gather(c, &own, all, sizeof own, HP_UINT8, &LABELLED);
    folder_contents most = {0};
    for (int64_t place = 0; ctx_ok(c) && place < self->job->size; place++) {
        most.set = parts_is_better(all[place].set, most.set) ? all[place].set : most.set;
        most.best = checkpoint_is_better(all[place].best, most.best) ? all[place].best : most.best;
    }
    memory_free(c, all);
    return most.set.step > most.best.step ? most.set : (parts_id){0};
}

static bool is_sound(hp_ctx *c, const hp_checkpoints *self, parts_id set, int64_t part) {
    manifest found;
    failure why;
    bool is_verified = parts_verify(self->folder.text, set, part, &found, &why);
    manifest_close(&found);
    if (!is_verified)
        ctx_warn(c, "passing over a damaged part of a checkpoint: %s", why.text);
    return is_verified;
}

/* Gives each part the first place whose folder has it, and returns whether all have one. */
static bool find_sources(hp_ctx *c, const hp_checkpoints *self, parts_id set, bool verifies,
                         int32_t *sources) {
    for (int64_t part = 0; part < set.count; part++) {
        bool has = leads_folder(self) && parts_has(self->folder.text, set, part) &&
                   (!verifies || is_sound(c, self, set, part));
        sources[part] = has ? (int32_t)self->job->place : NOBODY;
    }
    hp_comm_all_reduce(c, sources, sources, set.count, HP_INT32, HP_COMM_MIN, &LABELLED);
    int64_t found = 0;
    for (int64_t part = 0; part < set.count; part++)
        found += sources[part] != NOBODY;
    if (found < set.count && self->run == 0 && hp_job_leads(c) && ctx_ok(c))
        ctx_warn(c,
                 "passing over step %" PRId64 ", as this job's hosts have only %" PRId64
                 " of its %" PRId64 " parts in %s; the others may be on the hosts that it ran on",
                 set.step, found, set.count, self->folder.text);
    return found == set.count && ctx_ok(c);
}

static void send_file(hp_ctx *c, const char *path, char *chunk) {
    input_file file;
    failure why;
    file_check(c, input_open(&file, path, &why), &why);
    hp_comm_send(c, &file.size, 1, HP_INT64, 0, &LABELLED);
    for (int64_t done = 0; ctx_ok(c) && done < file.size; done += CHUNK_BYTES) {
        int64_t count = min_i64(file.size - done, CHUNK_BYTES);
        file_check(c, input_read(&file, done, chunk, (size_t)count, &why), &why);
        hp_comm_send(c, chunk, count, HP_UINT8, 0, &LABELLED);
    }
    input_close(&file);
}

static void receive_file(hp_ctx *c, const char *path, int32_t source, char *chunk) {
    int64_t size = 0;
    hp_comm_receive(c, &size, 1, HP_INT64, source, &LABELLED);
    output_file file;
    output_open(&file, path);
    for (int64_t done = 0; ctx_ok(c) && done < size; done += CHUNK_BYTES) {
        int64_t count = min_i64(size - done, CHUNK_BYTES);
        if (hp_comm_receive(c, chunk, count, HP_UINT8, source, &LABELLED) == HP_OK)
            output_write(&file, chunk, (size_t)count);
    }
    failure why;
    if (ctx_ok(c))
        file_check(c, output_commit(&file, &why), &why);
    output_abandon(&file);
}

/* A part's manifest follows its shard, as it does when the part is saved. */
static void copy_parts(hp_ctx *c, const hp_checkpoints *self, parts_id set,
                       const int32_t *sources) {
    int64_t place = self->job->place;
    file_path folder = parts_path(self->folder.text, set);
    char *chunk = memory_allocate(c, (size_t)CHUNK_BYTES);
    failure why;
    if (place == 0)
        file_check(c, folder_make(folder.text, &why), &why);
    for (int64_t part = 0; ctx_ok(c) && part < set.count; part++) {
        const file_path paths[] = {shard_path(folder.text, (size_t)part),
                                   path_in(folder.text, parts_manifest_name(part).text)};
        for (size_t i = 0; sources[part] != 0 && i < COUNT_OF(paths); i++) {
            if (place == sources[part])
                send_file(c, paths[i].text, chunk);
            else if (place == 0)
                receive_file(c, paths[i].text, sources[part], chunk);
        }
    }
    memory_free(c, chunk);
}

/* Returns whether the set was whole. Shards are verified only once it is known to be, as most sets
 * that are left never will be. */
static bool join_set(hp_ctx *c, hp_checkpoints *self, parts_id set) {
    int32_t *sources = memory_array(c, (size_t)set.count, sizeof *sources);
    bool is_whole = sources && find_sources(c, self, set, false, sources) &&
                    find_sources(c, self, set, true, sources);
    if (is_whole)
        copy_parts(c, self, set, sources);
    memory_free(c, sources);
    if (!is_whole)
        return false;
    int64_t serial = max_i64(self->last_serial, checkpoint_find_last(self->folder.text).serial) + 1;
    failure why;
    if (self->job->place == 0 && ctx_ok(c))
        file_check(c, parts_join(self->folder.text, set, serial, &why), &why);
    hp_comm_barrier(c, &LABELLED);
    return true;
}

bool checkpoints_join_parts(hp_ctx *c, hp_checkpoints *self) {
    parts_id set = {.step = INT64_MAX};
    do
        set = choose_set(c, self, set);
    while (set.count > 0 && !join_set(c, self, set));
    return ctx_ok(c);
}
