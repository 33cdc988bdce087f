/* Lists a model's parameters and buffers, and an optimizer's state, under their stored names. */
#include "checkpoint/state_list.h"

#include "common/files/manifest.h"
#include "tensor/compact.h"
#include "tensor/layout.h"

static const size_t BATCH_BYTES = 32 * MIB;

tile state_tile_at(const tensor *like, const mesh_location *on_whole) {
    return like->layout ? tile_at_location(like->layout, &like->shape, on_whole)
                        : tile_whole(like->shape.sizes, like->shape.rank);
}

size_t state_list_count_batch(const state_list *self, size_t first) {
    size_t end = first;
    for (size_t bytes = 0; end < self->count && bytes < BATCH_BYTES; end++)
        bytes += self->items[end].own ? tensor_local_bytes(self->items[end].own) : 0;
    return end - first;
}

/* Appends an item that has no name yet. NULL after an error. */
static state_item *add(hp_ctx *c, state_list *self, const char *role_name, const tensor *like,
                       tensor *own) {
    state_item *items =
        memory_make_room(c, self->items, self->count, &self->capacity, sizeof *items);
    if (!items)
        return NULL;
    self->items = items;
    items[self->count] =
        (state_item){.role = role_name, .like = like, .own = like->is_on_other_stage ? NULL : own};
    return &items[self->count++];
}

bool state_list_add_model(hp_ctx *c, state_list *self, hp_module *model, bool skips_frozen) {
    for (role kind = 0; kind < ROLE_COUNT; kind++) {
        const parameter_list *all = module_list(c, model, kind);
        for (size_t i = 0; all && i < all->count; i++) {
            tensor *value = all->items[i].value;
            if (tensor_is_compact(value) ||
                (skips_frozen && kind == ROLE_PARAMETER && !value->requires_grad))
                continue;
            state_item *added = add(
                c, self, kind == ROLE_PARAMETER ? ROLE_OF_PARAMETER : ROLE_OF_BUFFER, value, value);
            if (!added || (added->own && !tensor_check_has_data(c, value)))
                return false;
            text_copy(added->name, sizeof added->name, all->items[i].path->text);
        }
    }
    return ctx_ok(c);
}

static void add_state(hp_ctx *c, state_list *self, const optimizer_slot *slot, const char *name,
                      tensor *own) {
    state_item *added = add(c, self, ROLE_OF_STATE, slot->parameter.value, own);
    if (added)
        text_append(added->name, sizeof added->name, "%s/%s", slot->parameter.path->text, name);
}

static bool add_slots(hp_ctx *c, state_list *self, const hp_optimizer *optimizer) {
    for (const optimizer_slot *slot = optimizer->slots;
         slot < optimizer->slots + optimizer->slot_count && ctx_ok(c); slot++) {
        for (int k = 0; k < optimizer->rule->count_state(optimizer); k++)
            add_state(c, self, slot, optimizer->rule->state_names[k], slot->state[k]);
        if (optimizer->keeps_best)
            add_state(c, self, slot, BEST_STATE_NAME, slot->best);
    }
    return ctx_ok(c);
}

bool state_list_add_optimizer(hp_ctx *c, state_list *self, hp_optimizer *optimizer) {
    return optimizer_prepare(c, optimizer) && add_slots(c, self, optimizer);
}

bool state_list_add_all(hp_ctx *c, state_list *self, hp_optimizer *optimizer) {
    return state_list_add_model(c, self, optimizer->model, false) && add_slots(c, self, optimizer);
}
