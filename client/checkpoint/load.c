/* hp_checkpoints_load. Each worker reads its own tiles from whichever shards overlap them. If some
 * workers' folders lack the checkpoint, one worker reads each tensor whole and broadcasts it. */
#include "checkpoint/load.h"

#include <string.h>

#include "checkpoint/reconfigure.h"
#include "checkpoint/save_task.h"
#include "checkpoint/search.h"
#include "checkpoint/settings.h"
#include "common/files/shard.h"
#include "optim/history.h"
#include "tensor/transfer.h"

static bool check_item(hp_ctx *c, const manifest *found, const state_item *entry) {
    const tensor *like = entry->like;
    tensor_info stored;
    if (!manifest_find(found, entry->name, &stored))
        return CTX_FAIL(c, HP_ERROR_FILE, "the checkpoint %s has no %s", found->folder.text,
                        entry->name);
    return (stored.dtype == (int)like->dtype &&
            shape_is(&like->shape, stored.sizes, stored.rank)) ||
           CTX_FAIL(c, HP_ERROR_FILE, "the checkpoint %s has %s as %s %s, but here it is %s %s",
                    found->folder.text, entry->name, dtype_name(stored.dtype),
                    phrase_shape(stored.sizes, (size_t)stored.rank).text, dtype_name(like->dtype),
                    shape_describe(&like->shape).text);
}

bool checkpoints_check_nothing_is_left(hp_ctx *c, const manifest *found, const state_list *state) {
    const char *name;
    json_t *entry;
    json_object_foreach (found->tensors, name, entry) {
        size_t i = 0;
        if (strcmp(manifest_find(found, name, &(tensor_info){0}), ROLE_OF_STATE) == 0)
            continue;
        while (i < state->count && strcmp(state->items[i].name, name) != 0)
            i++;
        if (i == state->count)
            return CTX_FAIL(c, HP_ERROR_FILE, "the checkpoint %s has %s, but the model does not",
                            found->folder.text, name);
    }
    return true;
}

bool checkpoints_check_items(hp_ctx *c, const manifest *found, const state_list *state) {
    for (size_t i = 0; i < state->count && ctx_ok(c); i++)
        check_item(c, found, &state->items[i]);
    return ctx_ok(c);
}

static void read_batch(hp_ctx *c, const manifest *found, const state_item *items, size_t count) {
    tile_request *requests = memory_array(c, count, sizeof *requests);
    host_staging *staged = memory_array(c, count, sizeof *staged);
    size_t asked = 0;
    for (const state_item *entry = items; ctx_ok(c) && entry < items + count; entry++) {
        if (!entry->own)
            continue;
        staged[asked] = host_staging_begin(c, entry->own, HOST_WRITE);
        requests[asked] = (tile_request){
            .name = entry->name, .part = tensor_tile(entry->like), .into = staged[asked].data};
        asked++;
    }
    failure why;
    if (ctx_ok(c))
        file_check(c, shards_read(found, requests, asked, &why), &why);
    for (size_t i = 0; i < asked; i++)
        host_staging_end(c, &staged[i]);
    memory_free(c, staged);
    memory_free(c, requests);
}

static bool has_item_on_gpu(const state_list *state) {
    for (size_t i = 0; i < state->count; i++)
        if (state->items[i].own && tensor_is_on_gpu(state->items[i].own))
            return true;
    return false;
}

/* Each batch opens every shard, so only a state that needs copies in host memory has several. */
static void read_own_tiles(hp_ctx *c, const manifest *found, const state_list *state) {
    bool needs_copies = has_item_on_gpu(state);
    for (size_t first = 0, count; first < state->count && ctx_ok(c); first += count) {
        count = needs_copies ? state_list_count_batch(state, first) : state->count;
        read_batch(c, found, state->items + first, count);
    }
}

typedef struct broadcast_reader {
    hp_ctx *c;
    int64_t source;
    const state_item *next;
    const char *whole; /* the data of `next` */
    char *own;         /* where this worker's tile of it goes */
} broadcast_reader;

static bool copy_run(void *user, int64_t whole_first, int64_t own_first, int64_t count) {
    const broadcast_reader *self = user;
    int64_t size = (int64_t)dtype_size(self->next->like->dtype);
    memcpy(self->own + own_first * size, self->whole + whole_first * size, (size_t)(count * size));
    return true;
}

static void keep_own_tile(broadcast_reader *self) {
    const tensor *like = self->next->like;
    tile whole = tile_whole(like->shape.sizes, like->shape.rank);
    tile own = tensor_tile(like);
    host_staging staged = host_staging_begin(self->c, self->next->own, HOST_WRITE);
    self->own = staged.data;
    if (self->own)
        tile_visit_overlap(&whole, &own, copy_run, self);
    host_staging_end(self->c, &staged);
}

/* Broadcasts the next item, and keeps this worker's tile of it. The source has the data, and the
 * others have room for it. */
static bool broadcast_tensor(void *user, const char *name, const void *data, size_t bytes) {
    (void)name;
    broadcast_reader *self = user;
    const tensor *like = self->next->like;
    hp_comm_options options = {sizeof options, .label = like->parameter_path->text};
    self->whole = data;
    if (hp_comm_broadcast(self->c, (void *)data, (int64_t)bytes, HP_UINT8, self->source,
                          &options) != HP_OK)
        return false;
    if (self->next->own)
        keep_own_tile(self);
    self->next++;
    return ctx_ok(self->c);
}

static void read_for_all(broadcast_reader *self, const manifest *found, const state_list *state) {
    hp_ctx *c = self->c;
    const char **names = memory_array(c, state->count, sizeof *names);
    for (size_t i = 0; names && i < state->count; i++)
        names[i] = state->items[i].name;
    failure why = {""};
    if (names)
        file_check(c, shards_read_whole(found, names, state->count, broadcast_tensor, self, &why),
                   &why);
    memory_free(c, names);
}

static void read_by_broadcast(hp_ctx *c, int64_t source, const manifest *found,
                              const state_list *state) {
    broadcast_reader self = {.c = c, .source = source, .next = state->items};
    if (c->comm->job->place == source)
        read_for_all(&self, found, state);
    while (ctx_ok(c) && self.next < state->items + state->count) {
        size_t bytes = tensor_bytes(self.next->like);
        void *room = memory_allocate(c, bytes);
        if (room)
            broadcast_tensor(&self, self.next->name, room, bytes);
        memory_free(c, room);
    }
}

/* Loads the listed tensors, and empties the list. */
static void load_state(hp_ctx *c, const hp_checkpoints *self, state_list *state) {
    bool all_have_it = true;
    int64_t source = 0;
    for (int64_t place = self->job->size; place-- > 0;) {
        all_have_it = all_have_it && self->has_newest[place];
        source = self->has_newest[place] ? place : source;
    }
    checkpoints_check_items(c, &self->found, state);
    if (ctx_ok(c) && all_have_it)
        read_own_tiles(c, &self->found, state);
    else if (ctx_ok(c))
        read_by_broadcast(c, source, &self->found, state);
    for (size_t i = 0; i < state->count && ctx_ok(c); i++)
        if (state->items[i].own)
            storage_note_change(state->items[i].own->storage);
    state->count = 0;
}

static void load_groups(hp_ctx *c, const hp_checkpoints *self, hp_optimizer *optimizer) {
    const manifest *found = &self->found;
    for (optimizer_slot *slot = optimizer->slots; slot < optimizer->slots + optimizer->slot_count;
         slot++) {
        const char *path = slot->parameter.path->text;
        json_int_t steps = 0;
        if (json_unpack(json_object_get(found->groups, path), "{sI sF sF}", "steps", &steps,
                        "learning_rate", &slot->learning_rate, "weight_decay",
                        &slot->weight_decay) != 0)
            ctx_set_error(c, HP_ERROR_FILE, "the checkpoint %s has no optimizer state for %s",
                          found->folder.text, path);
        slot->steps = steps;
    }
    checkpoints_load_schedule(self, optimizer);
}

static bool read_history(hp_ctx *c, const manifest *found, training_history *history) {
    return history_from_manifest(history, found->root) ||
           CTX_FAIL(c, HP_ERROR_FILE, "the checkpoint %s has a history of an unknown form",
                    found->folder.text);
}

static void load_history(hp_ctx *c, const manifest *found, hp_optimizer *optimizer) {
    read_history(c, found, optimizer->history);
    if (optimizer->keeps_best && !json_object_get(found->root, "history"))
        ctx_set_error(c, HP_ERROR_STATE,
                      "cannot resume from %s, since its run has not kept the best weights; go on "
                      "without that, or start a new run in another folder",
                      found->folder.text);
}

/* Points the items at the optimizer's copies of the best weights. Those are made only by the step
 * after the best, so until then the parameters are the best themselves. */
static void choose_best_weights(hp_ctx *c, const manifest *found, state_list *state) {
    training_history *history = memory_allocate(c, sizeof *history);
    bool has_copies = history && read_history(c, found, history) && history->best.step >= 0 &&
                      history->best.step < found->step;
    memory_free(c, history);
    for (size_t i = 0; has_copies && i < state->count; i++) {
        state_item copy = state->items[i];
        text_append(copy.name, sizeof copy.name, "/" BEST_STATE_NAME);
        if (manifest_find(found, copy.name, &(tensor_info){0}))
            state->items[i] = copy;
    }
}

static void load_optimizer(hp_ctx *c, const hp_checkpoints *self, hp_optimizer *optimizer,
                           state_list *state) {
    load_groups(c, self, optimizer);
    if (optimizer->history)
        load_history(c, &self->found, optimizer);
    optimizer->steps_done = self->found.step;
    if (self->found.step > 0)
        random_enter_stream(c, self->found.step - 1, RANDOM_BETWEEN_STEPS);
    if (ctx_ok(c) && state_list_add_optimizer(c, state, optimizer))
        load_state(c, self, state);
}

/* A newcomer will get the job's state, and needs only the settings that it has to agree on. */
static void await_state(hp_ctx *c, const hp_checkpoints *self, hp_optimizer *optimizer,
                        const state_list *state) {
    for (size_t i = 0; i < state->count; i++)
        if (state->items[i].own)
            state->items[i].own->storage->is_uninitialized = true;
    if (optimizer && self->newest.serial > 0)
        load_groups(c, self, optimizer);
}

bool checkpoints_find_newest(hp_ctx *c, hp_checkpoints *self) {
    if (!checkpoints_reconfigure(c, self) || !checkpoints_finish_save(c, self) ||
        (self->found_is_stale && !checkpoints_search_sound(c, self)))
        return false;
    return self->newest.serial > 0 ||
           CTX_FAIL(c, HP_ERROR_FILE, "there is no checkpoint in %s", self->folder.text);
}

hp_status hp_checkpoints_load(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                              hp_optimizer *optimizer) {
    state_list state = {0};
    bool is_listed = checkpoints_check_call(c, self, model, optimizer) &&
                     (job_is_outside(c) || (checkpoints_find_newest(c, self) &&
                                            checkpoints_recheck_settings(c, self))) &&
                     checkpoints_require_optimizer(c, self, optimizer) &&
                     state_list_add_model(c, &state, model, self->options.skips_frozen);
    if (is_listed && job_is_outside(c)) {
        await_state(c, self, optimizer, &state);
    } else if (is_listed && checkpoints_check_nothing_is_left(c, &self->found, &state)) {
        if (self->options.loads_best && !optimizer)
            choose_best_weights(c, &self->found, &state);
        load_state(c, self, &state);
        if (optimizer && ctx_ok(c))
            load_optimizer(c, self, optimizer, &state);
    }
    memory_free(c, state.items);
    return hp_check(c);
}
