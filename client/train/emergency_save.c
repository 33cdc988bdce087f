/* Saves the last committed step from a worker that may be about to end. It needs neither hpd nor a
 * link: each worker writes its own part, and whoever finds the parts complete joins them. */
#include "train/emergency_save.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "checkpoint/save_part.h"
#include "checkpoint/save_task.h"
#include "checkpoint/search.h"
#include "common/clock.h"
#include "train/step.h"

/* How long a worker waits for those that share its folder, to tell whether the step is saved. */
static const double SECONDS_FOR_OTHER_PARTS = 2;
enum { POLL_MICROSECONDS = 10000 };

/* Steps through the locations of a whole mesh, and returns false after the last. */
static bool advance(mesh_location *location, int axis_count) {
    for (int axis = 0; axis < axis_count; axis++) {
        if (++location->coordinates[axis] < location->sizes[axis])
            return true;
        location->coordinates[axis] = 0;
    }
    return false;
}

/* A location that holds each part, on the mesh that `own` is a location of. NULL after an error. */
static mesh_location *find_locations(hp_ctx *c, const parallel_plan *plan, mesh_location own) {
    mesh_location *locations =
        memory_array(c, (size_t)replica_part_at(plan, &own).count, sizeof *locations);
    memset(own.coordinates, 0, sizeof own.coordinates);
    for (bool goes_on = locations != NULL; goes_on;
         goes_on = advance(&own, plan->mesh->whole->axis_count))
        locations[replica_part_at(plan, &own).number] = own;
    return locations;
}

/* A hash of the tensor's tile at that location, or 0 if it has nothing of the tensor. */
static uint64_t hash_tile(const tensor *like, const mesh_location *location) {
    tile held = state_tile_at(like, location);
    if (!state_transfer_is_held_at(like, location) || tile_count(&held) == 0)
        return 0;
    return XXH3_64bits(held.stripes, (size_t)held.rank * sizeof *held.stripes) | 1;
}

/* A tile that several parts hold is written by the first. The tiles are also added to the hash of
 * the set's plan. */
static bool writes_tile(state_part *own, const tensor *like, const mesh_location *locations) {
    uint64_t own_tile = hash_tile(like, &own->held_at);
    bool is_first = own_tile != 0;
    for (int64_t part = 0; part < own->set.count; part++) {
        uint64_t other = hash_tile(like, &locations[part]);
        own->set.plan = XXH3_64bits_withSeed(&other, sizeof other, own->set.plan);
        is_first = is_first && (part >= own->number || other != own_tile);
    }
    return is_first;
}

/* Turns the list of all the state into that of a checkpoint, with the kept tensors. */
static void choose_items(state_part *own, state_list *state, const kept_state *kept,
                         const mesh_location *locations, bool skips_frozen) {
    size_t count = 0;
    for (size_t i = 0; i < state->count; i++) {
        state_item entry = state->items[i];
        bool is_frozen = strcmp(entry.role, ROLE_OF_PARAMETER) == 0 && !entry.like->requires_grad;
        if (skips_frozen && is_frozen)
            continue;
        entry.own = writes_tile(own, entry.like, locations) ? kept->parts[i] : NULL;
        state->items[count++] = entry;
    }
    state->count = count;
}

/* Writes the kept part, and gives the best checkpoint that the folder has afterwards. */
static checkpoint_id save_kept(hp_ctx *c, hp_trainer *self, const kept_state *kept) {
    replica_part part = replica_part_at(self->work.plan, &kept->location);
    state_list state = {0};
    state_part own = {.set = {.step = kept->steps_done, .count = part.count},
                      .number = part.number,
                      .held_at = kept->location,
                      .state = &state,
                      .optimizer = self->optimizer};
    mesh_location *locations = find_locations(c, self->work.plan, kept->location);
    checkpoint_id best = {0};
    if (locations && state_list_add_all(c, &state, self->optimizer)) {
        choose_items(&own, &state, kept, locations, self->checkpoints->options.skips_frozen);
        best = checkpoints_save_part(c, self->checkpoints, &own);
    }
    memory_free(c, state.items);
    memory_free(c, locations);
    return best;
}

/* In a reconfiguration the state is in `kept`, and the model's tensors may be uninitialized. */
static checkpoint_id save_own_part(hp_ctx *c, hp_trainer *self) {
    if (self->kept.parts)
        return save_kept(c, self, &self->kept);
    kept_state live = {0};
    checkpoint_id best = {0};
    if (kept_state_fill(c, &live, self->work.plan, self->optimizer))
        best = save_kept(c, self, &live);
    kept_state_clear(c, &live);
    return best;
}

static int64_t steps_held(const hp_trainer *self) {
    return self->kept.parts ? self->kept.steps_done : self->optimizer->steps_done;
}

/* Steps that were taken again without the program are not known to be right until the last has
 * been; and a program that changes the model between steps may be halfway through that. */
static bool should_save(const hp_trainer *self) {
    const replay_log *log = &self->recovery.log;
    bool is_in_step = log->pending == OPERATION_STEP && !self->recovery.is_cut_short &&
                      steps_held(self) <= log->reached.steps_done;
    bool may_be_halfway = log->has_ever_changed_state || log->before_rollback.steps_done > 0;
    return self->checkpoints && self->recovery.status == STATE_COMMITTED &&
           !self->has_best_swapped_in && (is_in_step || !may_be_halfway) &&
           steps_held(self) > self->checkpoints->best_known.step;
}

static void warn_of_error(hp_ctx *c, int64_t step) {
    failure why = c->error;
    hp_error_clear(c);
    ctx_warn(c, "step %" PRId64 " is not saved: %s", step, why.text);
}

static void save_as_precaution(hp_ctx *c, hp_trainer *self) {
    if (!ctx_ok(c) || self->steps_saved_alone == steps_held(self) || !should_save(self))
        return;
    self->steps_saved_alone = steps_held(self);
    save_own_part(c, self);
    if (!ctx_ok(c))
        warn_of_error(c, steps_held(self));
}

static bool has_worker_on(const Hpd__Generation *generation, const char *host) {
    for (size_t rank = 0; rank < generation->n_members; rank++)
        if (generation->members[rank]->state == HPD__WORKER__STATE__JOINED &&
            strcmp(generation->members[rank]->host, host) == 0)
            return true;
    return false;
}

/* Whether the job waits for workers, and has lost a host with a copy of its checkpoint. Such a job
 * has no links, so only a worker with the whole state can make another copy. */
static bool waits_without_holder(const hp_trainer *self) {
    const Hpd__Generation *generation = self->job->member.generation;
    const folder_map *folders = &self->checkpoints->map;
    return generation && *generation->shortage && folders->holder_count > 1 &&
           trainer_own_part(self).count == 1 &&
           !(has_worker_on(generation, folders->holder_hosts[0].text) &&
             has_worker_on(generation, folders->holder_hosts[1].text));
}

static void save_and_tell(hp_ctx *c, hp_trainer *self) {
    hp_checkpoints *saved = self->checkpoints;
    int64_t step = steps_held(self);
    checkpoint_id best = save_own_part(c, self);
    if (!ctx_ok(c)) {
        warn_of_error(c, step);
        return;
    }
    double deadline = clock_monotonic() + SECONDS_FOR_OTHER_PARTS;
    for (; best.step < step && clock_monotonic() < deadline;
         best = checkpoints_find_local_best(saved))
        usleep(POLL_MICROSECONDS);
    if (best.step < step) {
        ctx_warn(c,
                 "this worker's part of step %" PRId64 " is saved in %s; a resume takes that step "
                 "if it finds all the other parts on its hosts",
                 step, saved->folder.text);
        return;
    }
    checkpoints_adopt(saved, best);
    ctx_warn(c, "step %" PRId64 " is saved in %s", best.step,
             checkpoint_path(saved->folder.text, best).text);
}

/* A worker that has missed a commit has a sound state only if the job has gone back without it. */
static bool holds_sound_state(const hp_trainer *self) {
    if (!self->job->control)
        return true;
    control_outcome known = control_outcome_of(self->job->control);
    return !known.is_disputed && (known.holds_state || known.steps_done < steps_held(self));
}

static void save_in_spite_of_error(hp_ctx *c, hp_trainer *self) {
    if (!self->checkpoints || self->has_saved_last || !holds_sound_state(self))
        return;
    self->has_saved_last = self->job->control != NULL; /* a job of one may go on */
    hp_status status = c->status;
    failure error = c->error;
    checkpoints_finish_save(c, self->checkpoints);
    hp_error_clear(c);
    if (!self->recovery.handler.is_busy && !recovery_is_following(&self->recovery))
        recovery_note_changes(c, &self->recovery);
    model_snapshot_restore(c, &self->as_recovered, self->optimizer);
    if (should_save(self))
        save_and_tell(c, self);
    if (step_apply_undecided(c, self))
        save_and_tell(c, self);
    c->status = status;
    c->error = error;
}

/* After an error that has not ended the job, the program may clear it and go on. */
static void save_after_failure(hp_ctx *c, hp_trainer *self) {
    control_state state =
        self->job->control ? control_state_of(self->job->control) : CONTROL_FAILED;
    if (state == CONTROL_DISMISSED || (state == CONTROL_FAILED && c->status != HP_DISMISSED))
        save_in_spite_of_error(c, self);
}

static void save_before_leaving(hp_ctx *c, hp_trainer *self) {
    if (ctx_ok(c) || c->status == HP_DISMISSED || !self->checkpoints)
        return;
    job_spread_error(c, self->job); /* so that the others save their parts meanwhile */
    save_in_spite_of_error(c, self);
}

void emergency_save(hp_ctx *c, hp_trainer *self, save_occasion occasion) {
    switch (occasion) {
    case SAVE_AS_PRECAUTION:
        save_as_precaution(c, self);
        break;
    case SAVE_IN_LONG_WAIT:
        if (self->checkpoints && waits_without_holder(self))
            save_as_precaution(c, self);
        break;
    case SAVE_AFTER_FAILURE:
        save_after_failure(c, self);
        break;
    case SAVE_BEFORE_LEAVING:
        save_before_leaving(c, self);
        break;
    }
}
