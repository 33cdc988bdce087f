/* Builds the keys of a manifest from the tensors, the optimizer's groups and the settings. */
#include "checkpoint/state_manifest.h"

#include "checkpoint/settings.h"
#include "common/clock.h"
#include "optim/history.h"

static bool describe_groups(json_t *keys, const hp_optimizer *optimizer, const int64_t *steps) {
    for (int64_t i = 0; i < optimizer->slot_count; i++) {
        const optimizer_slot *slot = &optimizer->slots[i];
        json_t *group =
            json_pack("{sI sf sf}", "steps", (json_int_t)(steps ? steps[i] : slot->steps),
                      "learning_rate", slot->learning_rate, "weight_decay", slot->weight_decay);
        if (json_object_set_new(json_object_get(keys, "groups"), slot->parameter.path->text,
                                group) != 0)
            return false;
    }
    return true;
}

json_t *checkpoints_describe_state(hp_ctx *c, const hp_checkpoints *self, const state_list *state,
                                   const hp_optimizer *optimizer, int64_t step,
                                   const int64_t *slot_steps) {
    json_t *keys = json_pack("{sI sI sf so s{} s{}}", "run", (json_int_t)self->run, "step",
                             (json_int_t)step, "time", clock_unix(), "settings",
                             checkpoints_settings_to_save(self, optimizer), "tensors", "groups");
    bool is_whole = keys != NULL;
    for (const state_item *entry = state->items; is_whole && entry < state->items + state->count;
         entry++) {
        const shape *whole = &entry->like->shape;
        json_t *described = tensor_info_to_json(entry->like->dtype, whole->sizes, whole->rank);
        is_whole =
            json_object_set_new(json_object_get(keys, "tensors"), entry->name, described) == 0 &&
            json_object_set_new(described, "role", json_string(entry->role)) == 0;
    }
    if (is_whole && optimizer && optimizer->history)
        is_whole = history_add_to_manifest(optimizer->history, keys);
    if (!is_whole || (optimizer && !describe_groups(keys, optimizer, slot_steps)))
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for a checkpoint's manifest");
    return keys;
}
