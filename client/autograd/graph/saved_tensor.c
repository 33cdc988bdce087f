/* Saves tensors for backward, and unpacks them from wherever their data went. */
#include "autograd/graph/saved_tensor.h"

#include <inttypes.h>

bool saved_tensor_hold(hp_ctx *c, saved_tensor *self, const tensor *t) {
    *self = (saved_tensor){
        .value = tensor_alias(c, t), .serial = t->storage->serial, .version = t->storage->version};
    return self->value != NULL;
}

static void drop_storage(hp_ctx *c, saved_tensor *self) {
    object_release(c, self->value->storage);
    self->value->storage = NULL;
}

void saved_tensor_offload(hp_ctx *c, saved_tensor *self) {
    if (!ctx_ok(c) || !offload_is_worthwhile(self->value->storage, tensor_local_bytes(self->value)))
        return;
    self->offloaded = offload_start(c, self->value->storage);
    if (self->offloaded)
        drop_storage(c, self);
}

bool saved_tensor_save(hp_ctx *c, saved_tensor *self, const tensor *t, bool is_result) {
    if (!saved_tensor_hold(c, self, t))
        return false;
    self->unshard_hook = object_retain(t->storage->unshard_hook);
    if (self->unshard_hook)
        drop_storage(c, self);
    else if (c->mode.save_to == SAVE_TO_FILE)
        saved_tensor_offload(c, self);
    else if (c->mode.save_to == SAVE_TO_HOOKS)
        c->mode.saved_tensor_hooks->pack(c, c->mode.saved_tensor_hooks, self, t, is_result);
    return true;
}

void saved_tensor_drop_data(hp_ctx *c, saved_tensor *self) {
    drop_storage(c, self);
    object_release(c, self->offloaded);
    self->offloaded = NULL;
}

static bool check_unchanged(hp_ctx *c, const saved_tensor *self, const storage *contents,
                            const char *role, int number) {
    if (contents->version == self->version)
        return true;
    phrase name = number < 0 ? phrase_format("%s", role) : phrase_format("%s %d", role, number);
    return CTX_FAIL(c, HP_ERROR_STATE,
                    "%s, %s, was changed in place after it was saved for backward (version %" PRIu32
                    ", now %" PRIu32 ")",
                    name.text, tensor_summary(self->value).text, self->version, contents->version);
}

/* The storage that holds the data, borrowed. NULL after an error. */
static storage *find_contents(hp_ctx *c, const saved_tensor *self) {
    if (self->unshard_hook)
        return self->unshard_hook->regather(c, self->unshard_hook);
    return self->offloaded ? offload_fetch(c, self->offloaded) : self->value->storage;
}

tensor *saved_tensor_unpack(hp_ctx *c, saved_tensor *self, const char *role, int number) {
    if (!ctx_ok(c) || (!saved_tensor_has_data(self) && !self->hooks->unpack(c, self->hooks)))
        return NULL;
    storage *contents = find_contents(c, self);
    if (!contents || !check_unchanged(c, self, contents, role, number))
        return NULL;
    if (self->value->storage && !self->hooks)
        return object_retain(self->value);
    /* `value` will lose its storage again, so the caller gets an alias. */
    tensor *alias = tensor_alias(c, self->value);
    if (alias && !alias->storage)
        alias->storage = object_retain(contents);
    return alias;
}

/* Data that was changed in place stays, so that backward notices the change. */
void saved_tensor_evict(hp_ctx *c, saved_tensor *self) {
    const storage *contents = self->value->storage;
    if (self->offloaded)
        offload_evict(c, self->offloaded);
    else if (self->hooks && self->hooks->can_unpack && contents &&
             contents->version == self->version)
        drop_storage(c, self);
}

void saved_tensor_release(hp_ctx *c, saved_tensor *self) {
    if (self->hooks)
        self->hooks->release(self->hooks, self->slot);
    object_release(c, self->value);
    object_release(c, self->offloaded);
    object_release(c, self->unshard_hook);
    object_release(c, self->hooks);
    *self = (saved_tensor){0};
}
