/* Lets a folder of checkpoints serve the crew of a new generation. No shard is read, so that a
 * recovery takes no longer for a large model. */
#include <inttypes.h>

#include "checkpoint/checkpoints.h"
#include "common/files/parts.h"

/* What each worker knows of the run. */
typedef struct knowledge {
    int64_t run; /* 0 from a newcomer */
    int64_t asked_serial;
    int64_t last_serial;
    checkpoint_range damaged;
    held_checkpoint best_known;
    int64_t can_save_again;
} knowledge;

static bool share(hp_ctx *c, const void *own, void *all, size_t bytes) {
    hp_comm_options options = {sizeof options, .label = "what is known of the checkpoints"};
    return hp_comm_all_gather(c, own, all, (int64_t)bytes, HP_UINT8, &options) == HP_OK;
}

/* Gives the most that anybody knows, with what is damaged in this worker's folder. */
static knowledge pool_knowledge(const hp_checkpoints *self, const knowledge *all) {
    const int32_t *leaders = self->map.leaders;
    knowledge pooled = {.can_save_again = true};
    for (int64_t place = 0; place < self->job->size; place++) {
        const knowledge *other = &all[place];
        pooled.run = max_i64(pooled.run, other->run);
        pooled.asked_serial = max_i64(pooled.asked_serial, other->asked_serial);
        pooled.last_serial = max_i64(pooled.last_serial, other->last_serial);
        pooled.can_save_again = pooled.can_save_again && other->can_save_again;
        if (other->best_known.step > pooled.best_known.step)
            pooled.best_known = other->best_known;
        if (leaders[place] == leaders[self->job->place] && other->damaged.last_serial > 0)
            pooled.damaged = other->damaged;
    }
    return pooled;
}

static void take_best_seen(hp_checkpoints *self, const checkpoint_id *seen) {
    self->newest = (checkpoint_id){0};
    for (int64_t place = 0; place < self->job->size; place++)
        if (checkpoint_is_better(seen[place], self->newest))
            self->newest = seen[place];
    for (int64_t place = 0; place < self->job->size; place++)
        self->has_newest[place] = seen[place].serial > 0 && seen[place].step == self->newest.step;
    self->last_serial = max_i64(self->last_serial, self->newest.serial);
    self->has_saved = true;
    checkpoints_count_copies(self);
}

bool checkpoints_search_unverified(hp_ctx *c, hp_checkpoints *self) {
    checkpoint_id *seen = memory_array(c, (size_t)self->job->size, sizeof *seen);
    checkpoint_id own;
    failure why;
    if (file_check(c, checkpoint_find_best(self->folder.text, self->damaged, &own, &why), &why) &&
        share(c, &own, seen, sizeof own))
        take_best_seen(self, seen);
    memory_free(c, seen);
    return ctx_ok(c);
}

static void catch_up(hp_ctx *c, hp_checkpoints *self, knowledge *all) {
    int64_t last_on_disk = checkpoint_find_last(self->folder.text).serial;
    knowledge own = {.run = self->run,
                     .asked_serial = self->asked_serial,
                     .last_serial = max_i64(self->last_serial, last_on_disk),
                     .damaged = self->damaged,
                     .best_known = self->best_known,
                     .can_save_again = self->model != NULL};
    if (!share(c, &own, all, sizeof own))
        return;
    knowledge pooled = pool_knowledge(self, all);
    self->run = pooled.run;
    self->damaged = pooled.damaged;
    self->best_known = pooled.best_known;
    self->asked_serial = pooled.asked_serial;
    self->can_save_again = pooled.can_save_again;
    /* A worker that was cut off may yet write under the next number. */
    self->last_serial = pooled.last_serial + (pooled.run != 0);
    if (checkpoints_join_parts(c, self))
        (pooled.run == 0 ? checkpoints_search_sound : checkpoints_search_unverified)(c, self);
}

hp_group *checkpoints_make_group(hp_ctx *c, const hp_checkpoints *self) {
    int64_t ranks[WIRE_MAX_WORLD_SIZE];
    for (int64_t place = 0; place < self->job->size; place++)
        ranks[place] = self->job->active_ranks[place];
    return hp_job_group(c, ranks, self->job->size,
                        phrase_format("checkpoints %" PRId64, self->number).text);
}

bool checkpoints_reconfigure(hp_ctx *c, hp_checkpoints *self) {
    if (!ctx_ok(c) || self->reconfigurations == self->job->reconfigurations)
        return ctx_ok(c);
    if (!checkpoints_finish_save(c, self) && c->status == HP_ERROR_JOB)
        hp_error_clear(c);
    knowledge *all = memory_array(c, (size_t)self->job->size, sizeof *all);
    self->group = checkpoints_make_group(c, self);
    if (all && ctx_ok(c) && folder_map_make(c, &self->map, self->folder.text))
        catch_up(c, self, all);
    memory_free(c, all);
    if (ctx_ok(c))
        self->reconfigurations = self->job->reconfigurations;
    return ctx_ok(c);
}

static void read_any_part(hp_checkpoints *self) {
    parts_id set = parts_find_below(self->folder.text, (parts_id){.step = INT64_MAX});
    file_path folder = parts_path(self->folder.text, set);
    for (int64_t part = 0; part < set.count; part++) {
        if (manifest_read_named(&self->found, folder.text, parts_manifest_name(part).text,
                                &(failure){""}))
            return;
        manifest_close(&self->found);
    }
}

/* The job may prune a checkpoint as its manifest is read, and then it has a better one. Whatever
 * the folder holds may come to be loaded, so `found` gets some manifest of it if there is any. */
void checkpoints_peek(hp_ctx *c, hp_checkpoints *self) {
    const char *parent = self->folder.text;
    self->best_known = holders_read_note(self);
    checkpoint_id tried = {0};
    checkpoint_id seen;
    failure why;
    while (file_check(c, checkpoint_find_best(parent, self->damaged, &seen, &why), &why) &&
           checkpoint_is_better(seen, tried)) {
        if (manifest_read(&self->found, checkpoint_path(parent, seen).text, &why)) {
            self->newest = seen;
            return;
        }
        manifest_close(&self->found);
        tried = seen;
    }
    if (!checkpoint_read_best(parent, &self->found))
        read_any_part(self);
}
