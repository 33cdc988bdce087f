/* Copies, restores and hashes the optimizer's settings and the model's buffers. */
#include "train/snapshot.h"

#include <xxhash.h>

#include "tensor/copy.h"
#include "tensor/transfer.h"

slot_settings slot_settings_of(const optimizer_slot *slot) {
    return (slot_settings){.learning_rate = slot->learning_rate,
                           .weight_decay = slot->weight_decay,
                           .trains = slot->parameter.value->requires_grad};
}

void slot_settings_apply(slot_settings self, optimizer_slot *slot) {
    slot->learning_rate = self.learning_rate;
    slot->weight_decay = self.weight_decay;
    slot->parameter.value->requires_grad = self.trains > 0;
}

size_t settings_snapshot_bytes(const hp_optimizer *optimizer) {
    return sizeof(settings_snapshot) + (size_t)optimizer->slot_count * sizeof(slot_settings);
}

settings_snapshot *settings_snapshot_create(hp_ctx *c, const hp_optimizer *optimizer) {
    settings_snapshot *self = memory_array(c, 1, settings_snapshot_bytes(optimizer));
    if (self)
        self->steps_done = -1;
    return self;
}

void settings_snapshot_take(settings_snapshot *self, const hp_optimizer *optimizer) {
    self->steps_done = optimizer->steps_done;
    for (int64_t i = 0; i < optimizer->slot_count; i++)
        self->slots[i] = slot_settings_of(&optimizer->slots[i]);
}

void settings_snapshot_apply(const settings_snapshot *self, hp_optimizer *optimizer) {
    for (int64_t i = 0; self->steps_done == optimizer->steps_done && i < optimizer->slot_count; i++)
        slot_settings_apply(self->slots[i], &optimizer->slots[i]);
}

static uint64_t hash_settings(const hp_optimizer *optimizer) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < optimizer->slot_count; i++) {
        slot_settings settings = slot_settings_of(&optimizer->slots[i]);
        hash = XXH3_64bits_withSeed(&settings, sizeof settings, hash);
    }
    return hash;
}

uint64_t mutable_state_version(hp_ctx *c, const hp_optimizer *optimizer) {
    uint64_t version = hash_settings(optimizer);
    const parameter_list *buffers = module_list(c, optimizer->model, ROLE_BUFFER);
    for (size_t i = 0; buffers && i < buffers->count; i++)
        version += buffers->items[i].value->storage->version;
    return version;
}

uint64_t mutable_state_hash(hp_ctx *c, const hp_optimizer *optimizer) {
    uint64_t hash = hash_settings(optimizer);
    const parameter_list *buffers = module_list(c, optimizer->model, ROLE_BUFFER);
    for (size_t i = 0; buffers && i < buffers->count; i++) {
        const tensor *value = buffers->items[i].value;
        host_staging staged = host_staging_begin(c, value, HOST_READ);
        if (staged.data)
            hash = XXH3_64bits_withSeed(staged.data, tensor_bytes(value), hash);
        host_staging_end(c, &staged);
    }
    return hash;
}

bool model_snapshot_take(hp_ctx *c, model_snapshot *self, const hp_optimizer *optimizer,
                         bool with_settings) {
    const parameter_list *buffers = module_list(c, optimizer->model, ROLE_BUFFER);
    self->settings = buffers ? settings_snapshot_create(c, optimizer) : NULL;
    if (!self->settings)
        return false;
    if (with_settings)
        settings_snapshot_take(self->settings, optimizer);
    self->buffers = memory_array(c, buffers->count, sizeof(tensor *));
    for (; self->buffers && self->count < buffers->count; self->count++) {
        const tensor *value = buffers->items[self->count].value;
        self->buffers[self->count] = tensor_clone(c, value, value->dtype);
    }
    return ctx_ok(c);
}

static void restore_buffer(hp_ctx *c, const tensor *buffer, const tensor *copy) {
    bool was_ok = ctx_ok(c);
    tensor_copy(c, buffer, copy);
    if (was_ok && !ctx_ok(c))
        tensor_abandon_gpu(buffer, "a buffer could not be restored");
}

void model_snapshot_restore(hp_ctx *c, model_snapshot *self, hp_optimizer *optimizer) {
    const parameter_list *buffers =
        optimizer && self->settings ? module_list(c, optimizer->model, ROLE_BUFFER) : NULL;
    if (buffers)
        settings_snapshot_apply(self->settings, optimizer);
    for (size_t i = 0; i < self->count; i++) {
        const tensor *copy = self->buffers[i];
        if (buffers && copy)
            restore_buffer(c, buffers->items[i].value, copy);
        object_release(c, self->buffers[i]);
    }
    memory_free(c, self->buffers);
    memory_free(c, self->settings);
    *self = (model_snapshot){0};
}
