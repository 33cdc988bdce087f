/* hp_checkpoints_compare. Each worker reads its own tiles of the checkpoint, a few at a time, and
 * compares them with what it holds. */
#include <string.h>

#include "checkpoint/load.h"
#include "checkpoint/state_list.h"
#include "common/files/shard.h"
#include "kernels/convert.h"
#include "optim/history.h"
#include "runtime/scoped_text.h"
#include "tensor/transfer.h"

enum { BLOCK_FLOATS = 1024 };

/* The parts of a history, by their keys in a manifest. */
static const struct {
    const char *section;
    const char *key;
    const char *name;
    bool is_of_validations;
} HISTORY_PARTS[] = {
    {.section = "history", .key = "steps", .name = "the steps' losses"},
    {.section = STEP_LOG_KEY, .key = "fingerprints", .name = "the steps' fingerprints"},
    {.section = STEP_LOG_KEY, .key = "conditions", .name = "the steps' schedules"},
    {.section = "history", .key = "best", .name = "the best validation", .is_of_validations = true},
    {.section = "history",
     .key = "best_trained",
     .name = "the best validation after a step",
     .is_of_validations = true},
    {.section = "history", .key = "last", .name = "the last validation", .is_of_validations = true},
    {.section = "history",
     .key = "validations",
     .name = "the validations' losses",
     .is_of_validations = true},
    {.section = "history",
     .key = "without_improvement",
     .name = "the count of validations without improvement",
     .is_of_validations = true}};

/* CPUs differ in the bits that they give a NaN. Narrowing to 16 bits gives only one. */
static bool have_same_bits(hp_dtype dtype, const void *held, const void *stored, size_t bytes) {
    if (memcmp(held, stored, bytes) == 0)
        return true;
    bool are_same = dtype == HP_FLOAT32 || dtype == HP_COMPLEX64;
    int64_t count = (int64_t)(bytes / sizeof(float));
    for (int64_t at = 0; are_same && at < count; at += BLOCK_FLOATS) {
        uint32_t bits[2][BLOCK_FLOATS];
        int64_t length = min_i64(count - at, BLOCK_FLOATS);
        convert_to_canonical_bits(bits[0], (const float *)held + at, length);
        convert_to_canonical_bits(bits[1], (const float *)stored + at, length);
        are_same = memcmp(bits[0], bits[1], (size_t)length * sizeof(uint32_t)) == 0;
    }
    return are_same;
}

static bool differs(hp_ctx *c, const tensor *own, const void *stored) {
    size_t bytes = tensor_local_bytes(own);
    if (!tensor_check_has_data(c, own) || !ctx_ok(c) || bytes == 0)
        return false;
    host_staging held = host_staging_begin(c, own, HOST_READ);
    bool has_other_bits = held.data && !have_same_bits(own->dtype, held.data, stored, bytes);
    return host_staging_end(c, &held) && has_other_bits;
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
        if (!items[i].own)
            continue;
        marks[i] = differs(c, items[i].own, next->into);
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

/* Sets the mark of each of the HISTORY_PARTS that differs. They are compared as a save would write
 * them, since JSON has one value for all that is not finite. */
static void compare_history(hp_ctx *c, const hp_checkpoints *checkpoints,
                            const training_history *history, uint8_t *marks) {
    json_t *own = json_object();
    if (!history_add_to_manifest(history, own))
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory to compare the history");
    for (size_t i = 0; i < COUNT_OF(HISTORY_PARTS); i++) {
        const char *section = HISTORY_PARTS[i].section;
        const char *key = HISTORY_PARTS[i].key;
        if (!HISTORY_PARTS[i].is_of_validations || !checkpoints->options.ignores_validations)
            marks[i] = !json_equal(
                json_object_get(json_object_get(own, section), key),
                json_object_get(json_object_get(checkpoints->found.root, section), key));
    }
    json_decref(own);
}

/* A mark for each item of the state, then for each of the optimizer's slots, and then for each of
 * the HISTORY_PARTS. */
typedef struct state_differences {
    state_list state;
    const hp_optimizer *optimizer;
    uint8_t *marks;
    size_t count;
} state_differences;

static void write_differences(hp_ctx *c, FILE *out, const void *subject) {
    (void)c;
    const state_differences *self = subject;
    size_t first_of_history = self->count - COUNT_OF(HISTORY_PARTS);
    size_t found = 0;
    for (size_t i = 0; i < self->count; i++) {
        if (!self->marks[i] || found++ > 0)
            continue;
        if (i < self->state.count)
            fputs(self->state.items[i].name, out);
        else if (i >= first_of_history)
            fputs(HISTORY_PARTS[i - first_of_history].name, out);
        else
            fprintf(out, "the steps, rate or decay of %s",
                    self->optimizer->slots[i - self->state.count].parameter.path->text);
    }
    if (found > 1)
        fprintf(out, " and %zu more", found - 1);
}

static bool find_differences(hp_ctx *c, const hp_checkpoints *checkpoints,
                             state_differences *self) {
    const manifest *found = &checkpoints->found;
    const state_list *state = &self->state;
    size_t slots = self->optimizer ? (size_t)self->optimizer->slot_count : 0;
    self->count = state->count + slots + COUNT_OF(HISTORY_PARTS);
    self->marks = memory_array(c, self->count, sizeof *self->marks);
    if (!self->marks)
        return false;
    for (size_t first = 0, count; first < state->count && ctx_ok(c); first += count) {
        count = state_list_count_batch(state, first);
        compare_batch(c, found, state->items + first, count, self->marks + first);
    }
    for (size_t i = 0; i < slots; i++)
        self->marks[state->count + i] = group_differs(found, &self->optimizer->slots[i]);
    if (self->optimizer && self->optimizer->history)
        compare_history(c, checkpoints, self->optimizer->history,
                        self->marks + state->count + slots);
    hp_comm_options options = {sizeof options, .label = "what differs from the checkpoint"};
    return hp_comm_all_reduce(c, self->marks, self->marks, (int64_t)self->count, HP_UINT8,
                              HP_COMM_BIT_OR, &options) == HP_OK;
}

const char *hp_checkpoints_compare(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                                   hp_optimizer *optimizer) {
    state_differences all = {.optimizer = optimizer};
    bool is_compared =
        checkpoints_check_call(c, self, model, optimizer) && checkpoints_find_newest(c, self) &&
        (self->has_newest[self->job->place] ||
         CTX_FAIL(c, HP_ERROR_FILE, "a comparison needs %s on every host",
                  self->found.folder.text)) &&
        state_list_add_model(c, &all.state, model, self->options.skips_frozen) &&
        (!optimizer || state_list_add_optimizer(c, &all.state, optimizer)) &&
        checkpoints_check_nothing_is_left(c, &self->found, &all.state) &&
        checkpoints_check_items(c, &self->found, &all.state) && find_differences(c, self, &all);
    const char *text = is_compared ? scoped_text(c, write_differences, &all) : "";
    memory_free(c, all.marks);
    memory_free(c, all.state.items);
    return text;
}
