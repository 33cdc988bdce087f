/* Saves the last committed step from a worker that may be about to end. It needs neither hpd nor a
 * link: each worker writes its own part, and whoever finds the parts complete joins them. */
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "checkpoint/local_save.h"
#include "common/clock.h"
#include "train/trainer.h"

/* For the workers that share the folder, so that each can tell whether the step is saved. */
static const double SECONDS_FOR_OTHER_PARTS = 2;
/* A stop that takes longer may not be over before the launcher kills. One that abandons the step
 * has to go through hpd first. */
static const double LATE_STOP_SECONDS = 0.5;
static const double LATE_ABANDONING_SECONDS = 1;
enum { POLL_MICROSECONDS = 10000 };

/* Steps through the places of a whole mesh, and returns false after the last. */
static bool advance(mesh_location *spot, int axis_count) {
    for (int axis = 0; axis < axis_count; axis++) {
        if (++spot->coordinates[axis] < spot->sizes[axis])
            return true;
        spot->coordinates[axis] = 0;
    }
    return false;
}

/* A place that holds each part, on the mesh that `own` is a place of. NULL after an error. */
static mesh_location *find_places(hp_ctx *c, const parallel_plan *plan, mesh_location own) {
    mesh_location *places =
        memory_array(c, (size_t)replica_part_at(plan, &own).count, sizeof *places);
    memset(own.coordinates, 0, sizeof own.coordinates);
    for (bool goes_on = places != NULL; goes_on;
         goes_on = advance(&own, plan->mesh->whole->axis_count))
        places[replica_part_at(plan, &own).number] = own;
    return places;
}

/* 0 where the place has nothing of the tensor. */
static uint64_t hash_tile(const tensor *like, const mesh_location *place) {
    tile held = state_tile_at(like, place);
    if (!heal_is_held_at(like, place) || tile_count(&held) == 0)
        return 0;
    return XXH3_64bits(held.stripes, (size_t)held.rank * sizeof *held.stripes) | 1;
}

/* A tile that several parts hold is written by the first. It adds to the hash of the set's plan. */
static bool writes_tile(state_part *own, const tensor *like, const mesh_location *places) {
    uint64_t own_tile = hash_tile(like, &own->held_at);
    bool is_first = own_tile != 0;
    for (int64_t part = 0; part < own->set.count; part++) {
        uint64_t other = hash_tile(like, &places[part]);
        own->set.plan = XXH3_64bits_withSeed(&other, sizeof other, own->set.plan);
        is_first = is_first && (part >= own->number || other != own_tile);
    }
    return is_first;
}

/* Turns the list of all the state into that of a checkpoint, with the tensors of the stash. */
static void choose_items(state_part *own, state_list *state, const stash *kept,
                         const mesh_location *places, bool skips_frozen) {
    size_t count = 0;
    for (size_t i = 0; i < state->count; i++) {
        state_item entry = state->items[i];
        bool is_frozen = strcmp(entry.role, ROLE_OF_PARAMETER) == 0 && !entry.like->requires_grad;
        if (skips_frozen && is_frozen)
            continue;
        entry.own = writes_tile(own, entry.like, places) ? kept->parts[i] : NULL;
        state->items[count++] = entry;
    }
    state->count = count;
}

/* Gives the best checkpoint in the folder afterwards. */
static checkpoint_id save_stash(hp_ctx *c, hp_trainer *self, const stash *kept) {
    replica_part part = replica_part_at(self->work.plan, &kept->spot);
    state_list state = {0};
    state_part own = {.set = {.step = kept->steps_done, .count = part.count},
                      .number = part.number,
                      .held_at = kept->spot,
                      .state = &state,
                      .optimizer = self->optimizer};
    mesh_location *places = find_places(c, self->work.plan, kept->spot);
    checkpoint_id best = {0};
    if (places && state_list_add_all(c, &state, self->optimizer)) {
        choose_items(&own, &state, kept, places, self->checkpoints->options.skips_frozen);
        best = checkpoints_save_part(c, self->checkpoints, &own);
    }
    memory_free(c, state.items);
    memory_free(c, places);
    return best;
}

/* In a recovery the state is in the trainer's stash, and the model's tensors may be blank. */
static checkpoint_id save_own_part(hp_ctx *c, hp_trainer *self) {
    if (self->kept.parts)
        return save_stash(c, self, &self->kept);
    stash live = {0};
    checkpoint_id best = {0};
    if (stash_fill(c, &live, self->work.plan, self->optimizer))
        best = save_stash(c, self, &live);
    stash_clear(c, &live);
    return best;
}

static int64_t steps_held(const hp_trainer *self) {
    return self->kept.parts ? self->kept.steps_done : self->optimizer->steps_done;
}

/* Steps that were taken again without the program are not known to be right until the last has
 * been; and a program that changes the model between steps may be halfway through that. */
static bool is_worth_saving(const hp_trainer *self) {
    const agenda *told = &self->agenda;
    bool is_in_step = told->pending == ACT_STEP && !self->is_cut_short &&
                      steps_held(self) <= told->reached.steps_done;
    bool may_be_halfway = told->has_ever_changed_model || told->before_rollback.steps_done > 0;
    return self->checkpoints && self->has == WORTH_ALL && (is_in_step || !may_be_halfway) &&
           steps_held(self) > self->checkpoints->best_known.step;
}

static void warn_of_error(hp_ctx *c, int64_t step) {
    failure why = c->error;
    hp_error_clear(c);
    ctx_warn(c, "step %" PRId64 " is not saved: %s", step, why.text);
}

void last_save_as_precaution(hp_ctx *c, hp_trainer *self) {
    if (!ctx_ok(c) || self->steps_saved_alone == steps_held(self) || !is_worth_saving(self))
        return;
    self->steps_saved_alone = steps_held(self);
    save_own_part(c, self);
    if (!ctx_ok(c))
        warn_of_error(c, steps_held(self));
}

void last_save_if_stop_is_late(hp_ctx *c, hp_trainer *self) {
    double asked_at = self->asked_to_stop_at;
    double patience = self->abandons_steps ? LATE_ABANDONING_SECONDS : LATE_STOP_SECONDS;
    if (asked_at > 0 && clock_monotonic() - asked_at > patience)
        last_save_as_precaution(c, self);
}

static bool has_worker_on(const Hpd__Generation *generation, const char *host) {
    for (size_t rank = 0; rank < generation->n_members; rank++)
        if (generation->members[rank]->state == HPD__WORKER__STATE__JOINED &&
            strcmp(generation->members[rank]->host, host) == 0)
            return true;
    return false;
}

/* Such a job has no links, so only a worker with the whole state can make another copy. */
static bool waits_without_holder(const hp_trainer *self) {
    const Hpd__Generation *generation = self->job->member.generation;
    const folder_map *folders = &self->checkpoints->map;
    return generation && *generation->shortage && folders->holder_count > 1 &&
           trainer_own_part(self).count == 1 &&
           !(has_worker_on(generation, folders->holder_hosts[0].text) &&
             has_worker_on(generation, folders->holder_hosts[1].text));
}

void last_save_in_long_wait(void *trainer) {
    hp_trainer *self = trainer;
    if (self->checkpoints && (self->asked_to_stop_at > 0 || waits_without_holder(self)))
        last_save_as_precaution(self->context, self);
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
    if (!self->guard.is_busy && !agenda_is_ahead(&self->agenda, &self->own))
        guard_note_changes(c, self);
    keepsake_return(c, &self->as_recovered, self->optimizer);
    if (is_worth_saving(self))
        save_and_tell(c, self);
    if (step_apply_undecided(c, self))
        save_and_tell(c, self);
    c->status = status;
    c->error = error;
}

/* After an error that has not ended the job, the program may clear it and go on. */
void last_save_after_failure(hp_ctx *c, hp_trainer *self) {
    const control *session = self->job->control;
    control_state state = session ? control_state_of(session) : CONTROL_FAILED;
    if (state == CONTROL_DISMISSED || (state == CONTROL_FAILED && c->status != HP_DISMISSED))
        save_in_spite_of_error(c, self);
}

void last_save_before_leaving(hp_ctx *c, hp_trainer *self) {
    if (ctx_ok(c) || c->status == HP_DISMISSED || !self->checkpoints)
        return;
    job_spread_error(c, self->job); /* so that the others save their parts meanwhile */
    save_in_spite_of_error(c, self);
}
