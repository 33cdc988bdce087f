/* hp_checkpoints_save and hp_checkpoints_wait. A save assigns each tile of the state to one of the
 * workers that hold it, so that replicas share the writing, and starts the save's thread. */
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "checkpoint/reconfigure.h"
#include "checkpoint/save_task.h"
#include "checkpoint/settings.h"
#include "comm/job/retryable.h"
#include "runtime/sized.h"

/* The tile that one worker holds of an item. Workers with the same tile have the same hash. */
typedef struct held_tile {
    uint64_t tile_hash;
    int64_t bytes;
    int64_t place;
} held_tile;

static held_tile describe_held(const state_item *entry, int64_t place) {
    tile own = tensor_tile(entry->like);
    return (held_tile){.tile_hash =
                           XXH3_64bits(own.stripes, (size_t)own.rank * sizeof *own.stripes),
                       .bytes = entry->own ? (int64_t)tensor_local_bytes(entry->own) : 0,
                       .place = place};
}

static int compare_held(const void *first, const void *second) {
    const held_tile *a = first;
    const held_tile *b = second;
    if (a->tile_hash != b->tile_hash)
        return a->tile_hash < b->tile_hash ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

/* Gives each tile of an item to the worker that holds it and has the least to write so far. Returns
 * whether this worker gets one. */
static bool assign_item(held_tile *held, int64_t count, int64_t *loads, int64_t own_place) {
    qsort(held, (size_t)count, sizeof *held, compare_held);
    bool is_own = false;
    for (const held_tile *next = held; next < held + count;) {
        const held_tile *chosen = NULL;
        for (uint64_t hash = next->tile_hash; next < held + count && next->tile_hash == hash;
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
static bool assign_tiles(hp_ctx *c, state_list *state) {
    size_t size = (size_t)c->comm->job->size;
    held_tile *all = memory_array(c, size * state->count + size, sizeof *all);
    int64_t *loads = memory_array(c, size, sizeof *loads);
    if (all && loads) {
        held_tile *own = all + (size_t)c->comm->job->place * state->count;
        for (size_t i = 0; i < state->count; i++)
            own[i] = describe_held(&state->items[i], c->comm->job->place);
        checkpoints_all_gather(c, own, all, state->count * sizeof *all, "who saves what");
    }
    for (size_t i = 0; all && loads && ctx_ok(c) && i < state->count; i++) {
        held_tile *of_item = all + size * state->count;
        for (size_t place = 0; place < size; place++)
            of_item[place] = all[place * state->count + i];
        if (!assign_item(of_item, (int64_t)size, loads, c->comm->job->place))
            state->items[i].own = NULL;
    }
    memory_free(c, all);
    memory_free(c, loads);
    return ctx_ok(c);
}

typedef struct save_arguments {
    hp_checkpoints *checkpoints;
    hp_module *model;
    hp_optimizer *optimizer;
    hp_checkpoints_save_options options;
} save_arguments;

static bool save(hp_ctx *c, void *user) {
    const save_arguments *call = user;
    hp_checkpoints *self = call->checkpoints;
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
        assign_tiles(c, &state))
        checkpoints_start_save(c, self, &state, call->optimizer, !call->options.waits);
    memory_free(c, state.items);
    if (call->options.waits)
        checkpoints_finish_save(c, self);
    return ctx_ok(c);
}

hp_status hp_checkpoints_save(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                              hp_optimizer *optimizer, const hp_checkpoints_save_options *given) {
    save_arguments call = {.checkpoints = self, .model = model, .optimizer = optimizer};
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
    save_arguments again = {.checkpoints = self,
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
