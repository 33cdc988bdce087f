/* hp_checkpoints_compare. Each worker reads its own tiles of the checkpoint, a few at a time, and
 * compares them with what it holds. */
#include <string.h>

#include "checkpoint/load.h"
#include "checkpoint/state_list.h"
#include "common/files/shard.h"
#include "runtime/scoped_text.h"

static const size_t READ_AT_ONCE = 32 * MIB;

/* The items from `first` on that are read together. There is at least one. */
static size_t count_batch(const state_list *state, size_t first) {
    size_t end = first;
    for (size_t bytes = 0; end < state->count && bytes < READ_AT_ONCE; end++)
        bytes += state->items[end].own ? tensor_local_bytes(state->items[end].own) : 0;
    return end - first;
}

/* Sets the mark of each of the items whose tile has other bits in the checkpoint. */
static void compare_batch(hp_ctx *c, const manifest *found, const state_item *items, size_t count,
                          uint8_t *marks) {
    tile_request *requests = memory_array(c, count, sizeof *requests);
    if (!requests)
        return;
    size_t asked = 0;
    for (const state_item *entry = items; entry < items + count; entry++)
        if (entry->own)
            requests[asked++] =
                (tile_request){.name = entry->name,
                               .part = tensor_tile(entry->like),
                               .into = memory_allocate(c, tensor_local_bytes(entry->own))};
    failure why;
    if (ctx_ok(c))
        file_check(c, shards_read(found, requests, asked, &why), &why);
    tile_request *next = requests;
    for (size_t i = 0; i < count; i++) {
        const tensor *own = items[i].own;
        if (!own)
            continue;
        const void *held = tensor_check_has_data(c, own) ? tensor_host_data(c, own) : NULL;
        size_t bytes = tensor_local_bytes(own);
        marks[i] = ctx_ok(c) && held && bytes > 0 && memcmp(held, next->into, bytes) != 0;
        memory_free(c, next++->into);
    }
    memory_free(c, requests);
}

/* Only the pipeline stages that hold a parameter have counted its steps. */
static bool group_differs(const manifest *found, const optimizer_slot *slot) {
    json_int_t steps = -1;
    double learning_rate = -1;
    double weight_decay = -1;
    json_unpack(json_object_get(found->groups, slot->parameter.path->text), "{sI sF sF}", "steps",
                &steps, "learning_rate", &learning_rate, "weight_decay", &weight_decay);
    return learning_rate != slot->learning_rate || weight_decay != slot->weight_decay ||
           (steps != slot->steps && !slot->parameter.value->is_on_other_stage);
}

/* A mark for each item of the state, and then for each of the optimizer's slots. */
typedef struct state_differences {
    state_list state;
    const hp_optimizer *optimizer;
    uint8_t *marks;
    size_t count;
} state_differences;

static void write_differences(hp_ctx *c, FILE *out, const void *subject) {
    (void)c;
    const state_differences *self = subject;
    size_t found = 0;
    for (size_t i = 0; i < self->count; i++) {
        if (!self->marks[i] || found++ > 0)
            continue;
        if (i < self->state.count)
            fputs(self->state.items[i].name, out);
        else
            fprintf(out, "the steps, rate or decay of %s",
                    self->optimizer->slots[i - self->state.count].parameter.path->text);
    }
    if (found > 1)
        fprintf(out, " and %zu more", found - 1);
}

static bool find_differences(hp_ctx *c, const manifest *found, state_differences *self) {
    const state_list *state = &self->state;
    size_t slots = self->optimizer ? (size_t)self->optimizer->slot_count : 0;
    self->count = state->count + slots;
    self->marks = memory_array(c, self->count, sizeof *self->marks);
    if (!self->marks)
        return false;
    for (size_t first = 0, count; first < state->count && ctx_ok(c); first += count) {
        count = count_batch(state, first);
        compare_batch(c, found, state->items + first, count, self->marks + first);
    }
    for (size_t i = 0; i < slots; i++)
        self->marks[state->count + i] = group_differs(found, &self->optimizer->slots[i]);
    hp_comm_options options = {sizeof options, .label = "what differs from the checkpoint"};
    return hp_comm_all_reduce(c, self->marks, self->marks, (int64_t)self->count, HP_UINT8,
                              HP_COMM_BIT_OR, &options) == HP_OK;
}

const char *hp_checkpoints_compare(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                                   hp_optimizer *optimizer) {
    state_differences all = {.optimizer = optimizer};
    bool is_compared = checkpoints_check_call(c, self, model, optimizer) &&
                       checkpoints_find_newest(c, self) &&
                       (self->has_newest[self->job->place] ||
                        CTX_FAIL(c, HP_ERROR_FILE, "a comparison needs %s on every host",
                                 self->found.folder.text)) &&
                       state_list_add_model(c, &all.state, model, self->options.skips_frozen) &&
                       (!optimizer || state_list_add_optimizer(c, &all.state, optimizer)) &&
                       checkpoints_check_nothing_is_left(c, &self->found, &all.state) &&
                       checkpoints_check_items(c, &self->found, &all.state) &&
                       find_differences(c, &self->found, &all);
    const char *text = is_compared ? scoped_text(c, write_differences, &all) : "";
    memory_free(c, all.marks);
    memory_free(c, all.state.items);
    return text;
}
