/* After a reconfiguration the workers merge what they know of the checkpoints, and find out again
 * who shares a folder. No shard is read, so that a recovery takes no longer for a large model. */
#include "checkpoint/reconfigure.h"

#include <inttypes.h>

#include "checkpoint/parts_gather.h"
#include "checkpoint/save_task.h"
#include "checkpoint/search.h"

/* What one worker knows of the run's saves. The fields are those of hp_checkpoints. */
typedef struct checkpoint_history {
    int64_t run; /* 0 from a newcomer */
    int64_t asked_serial;
    int64_t last_serial;
    checkpoint_range damaged;
    held_checkpoint best_known;
    int64_t can_save_again;
} checkpoint_history;

/* Gives the most that anybody knows, with what is damaged in this worker's folder. */
static checkpoint_history merge_histories(const hp_checkpoints *self,
                                          const checkpoint_history *all) {
    const int32_t *leaders = self->map.leaders;
    checkpoint_history merged = {.can_save_again = true};
    for (int64_t place = 0; place < self->job->size; place++) {
        const checkpoint_history *other = &all[place];
        merged.run = max_i64(merged.run, other->run);
        merged.asked_serial = max_i64(merged.asked_serial, other->asked_serial);
        merged.last_serial = max_i64(merged.last_serial, other->last_serial);
        merged.can_save_again = merged.can_save_again && other->can_save_again;
        if (other->best_known.step > merged.best_known.step)
            merged.best_known = other->best_known;
        if (leaders[place] == leaders[self->job->place] && other->damaged.last_serial > 0)
            merged.damaged = other->damaged;
    }
    return merged;
}

static void catch_up(hp_ctx *c, hp_checkpoints *self, checkpoint_history *all) {
    int64_t last_on_disk = checkpoint_find_last(self->folder.text).serial;
    checkpoint_history own = {.run = self->run,
                              .asked_serial = self->asked_serial,
                              .last_serial = max_i64(self->last_serial, last_on_disk),
                              .damaged = self->damaged,
                              .best_known = self->best_known,
                              .can_save_again = self->model != NULL};
    if (!checkpoints_all_gather(c, &own, all, sizeof own, "what is known of the checkpoints"))
        return;
    checkpoint_history merged = merge_histories(self, all);
    self->run = merged.run;
    self->damaged = merged.damaged;
    self->best_known = merged.best_known;
    self->asked_serial = merged.asked_serial;
    self->can_save_again = merged.can_save_again;
    /* A worker that was cut off may yet write under the next number. */
    self->last_serial = merged.last_serial + (merged.run != 0);
    if (checkpoints_join_parts(c, self))
        (merged.run == 0 ? checkpoints_search_sound : checkpoints_search_unverified)(c, self);
}

hp_group *checkpoints_make_group(hp_ctx *c, const hp_checkpoints *self) {
    int64_t ranks[WIRE_MAX_WORLD_SIZE];
    for (int64_t place = 0; place < self->job->size; place++)
        ranks[place] = self->job->active_ranks[place];
    return hp_job_group(c, ranks, self->job->size,
                        phrase_format("checkpoints %" PRId64, self->number).text);
}

bool checkpoints_reconfigure(hp_ctx *c, hp_checkpoints *self) {
    if (!ctx_ok(c) || self->is_single || self->reconfigurations == self->job->reconfigurations)
        return ctx_ok(c);
    if (!checkpoints_finish_save(c, self) && c->status == HP_ERROR_JOB)
        hp_error_clear(c);
    checkpoint_history *all = memory_array(c, (size_t)self->job->size, sizeof *all);
    self->group = checkpoints_make_group(c, self);
    if (all && ctx_ok(c) && folder_map_make(c, &self->map, self->folder.text))
        catch_up(c, self, all);
    memory_free(c, all);
    if (ctx_ok(c))
        self->reconfigurations = self->job->reconfigurations;
    return ctx_ok(c);
}
