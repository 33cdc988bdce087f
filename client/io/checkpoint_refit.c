/* Lets a folder of checkpoints serve the crew of a new generation. No shard is read, so that a
 * recovery takes no longer for a large model. */
#include <inttypes.h>

#include "io/checkpoints.h"

/* What each worker knows of the run, and sees in its folder. */
typedef struct knowledge {
    int64_t run; /* 0 from a newcomer */
    int64_t asked_serial;
    int64_t last_serial;
    span spoiled;
    checkpoint_id seen;
    int64_t can_save_again;
} knowledge;

static bool share(hp_ctx *c, const knowledge *own, knowledge *all) {
    hp_comm_options options = {sizeof options, .label = "what is known of the checkpoints"};
    return hp_comm_all_gather(c, own, all, sizeof *own, HP_UINT8, &options) == HP_OK;
}

/* Gives the most that anybody knows, with what is spoiled in this worker's folder. */
static knowledge pool_knowledge(const hp_checkpoints *self, const knowledge *all) {
    const int32_t *leaders = self->map.leaders;
    knowledge pooled = {.can_save_again = true};
    for (int64_t place = 0; place < self->job->size; place++) {
        const knowledge *other = &all[place];
        pooled.run = max_i64(pooled.run, other->run);
        pooled.asked_serial = max_i64(pooled.asked_serial, other->asked_serial);
        pooled.last_serial = max_i64(pooled.last_serial, other->last_serial);
        pooled.can_save_again = pooled.can_save_again && other->can_save_again;
        if (leaders[place] == leaders[self->job->place] && other->spoiled.count > 0)
            pooled.spoiled = other->spoiled;
    }
    return pooled;
}

static checkpoint_id look_for_newest(hp_ctx *c, const hp_checkpoints *self) {
    checkpoint_id seen = {0};
    failure why;
    int64_t limit = INT64_MAX;
    while (file_check(c, checkpoint_find_newest(self->folder.text, limit, &seen, &why), &why) &&
           span_holds(self->spoiled, seen.serial))
        limit = self->spoiled.first;
    return seen;
}

static void take_newest_seen(hp_checkpoints *self, const knowledge *all) {
    self->newest = (checkpoint_id){0};
    for (int64_t place = 0; place < self->job->size; place++)
        if (all[place].seen.serial > self->newest.serial)
            self->newest = all[place].seen;
    for (int64_t place = 0; place < self->job->size; place++)
        self->has_newest[place] = all[place].seen.serial == self->newest.serial;
}

static void catch_up(hp_ctx *c, hp_checkpoints *self, knowledge *all) {
    knowledge own = {self->run, self->asked_serial,
                     max_i64(self->last_serial, checkpoint_find_last(self->folder.text).serial),
                     self->spoiled, .can_save_again = self->model != NULL};
    if (!share(c, &own, all))
        return;
    knowledge pooled = pool_knowledge(self, all);
    if (pooled.run == 0) {
        checkpoints_search(c, self);
        return;
    }
    self->run = pooled.run;
    self->spoiled = pooled.spoiled;
    self->asked_serial = pooled.asked_serial;
    self->can_save_again = pooled.can_save_again;
    /* A worker that was cut off may yet write under the next number. */
    self->last_serial = pooled.last_serial + 1;
    self->has_saved = true;
    own.seen = look_for_newest(c, self);
    if (share(c, &own, all))
        take_newest_seen(self, all);
}

hp_group *checkpoints_make_group(hp_ctx *c, const hp_checkpoints *self) {
    int64_t ranks[WIRE_MAX_WORLD_SIZE];
    for (int64_t place = 0; place < self->job->size; place++)
        ranks[place] = self->job->crew[place];
    return hp_job_group(c, ranks, self->job->size,
                        phrase_format("checkpoints %" PRId64, self->number).text);
}

bool checkpoints_refit(hp_ctx *c, hp_checkpoints *self) {
    if (!ctx_ok(c) || self->regroupings == self->job->regroupings)
        return ctx_ok(c);
    if (!checkpoints_finish_save(c, self) && c->status == HP_ERROR_JOB)
        hp_error_clear(c);
    knowledge *all = memory_array(c, (size_t)self->job->size, sizeof *all);
    self->group = checkpoints_make_group(c, self);
    if (all && ctx_ok(c) && folder_map_make(c, &self->map, self->folder.text))
        catch_up(c, self, all);
    memory_free(c, all);
    if (ctx_ok(c))
        self->regroupings = self->job->regroupings;
    return ctx_ok(c);
}

/* The manifest may be pruned as it is read, and then there was none. */
void checkpoints_peek(hp_ctx *c, hp_checkpoints *self) {
    checkpoint_id seen = look_for_newest(c, self);
    file_path folder = checkpoint_path(self->folder.text, seen);
    if (seen.serial > 0 && manifest_read(&self->found, folder.text, &(failure){""}))
        self->newest = seen;
    else
        manifest_close(&self->found);
}
