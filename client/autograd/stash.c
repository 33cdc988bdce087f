/* Puts tensors by, and gets them back from wherever they went. */
#include "autograd/stash.h"

#include <inttypes.h>

#include "autograd/region.h"

bool stash_hold(hp_ctx *c, stash *self, const tensor *t) {
    *self = (stash){
        .value = tensor_alias(c, t), .birth = t->storage->birth, .version = t->storage->version};
    return self->value != NULL;
}

static void drop_storage(hp_ctx *c, stash *self) {
    object_release(c, self->value->storage);
    self->value->storage = NULL;
}

void stash_swap(hp_ctx *c, stash *self) {
    if (!ctx_ok(c) || !parcel_is_worthwhile(self->value->storage, tensor_local_bytes(self->value)))
        return;
    self->parcel = parcel_send(c, self->value->storage);
    if (self->parcel)
        drop_storage(c, self);
}

bool stash_save(hp_ctx *c, stash *self, const tensor *t, bool is_result) {
    if (!stash_hold(c, self, t))
        return false;
    self->lender = object_retain(t->storage->lender);
    if (self->lender)
        drop_storage(c, self);
    else if (c->mode.saves_go == SAVES_TO_FILE)
        stash_swap(c, self);
    else if (c->mode.saves_go == SAVES_TO_REGION && c->mode.region->is_replaying)
        replay_capture(c, c->mode.region, t);
    else if (c->mode.saves_go == SAVES_TO_REGION)
        region_add_slot(c, c->mode.region, self, is_result);
    return true;
}

void stash_forget(hp_ctx *c, stash *self) {
    drop_storage(c, self);
    object_release(c, self->parcel);
    self->parcel = NULL;
}

static bool check_unchanged(hp_ctx *c, const stash *self, const storage *contents, const char *role,
                            int number) {
    if (contents->version == self->version)
        return true;
    phrase name = number < 0 ? phrase_format("%s", role) : phrase_format("%s %d", role, number);
    return CTX_FAIL(c, HP_ERROR_STATE,
                    "%s, %s, was changed in place after it was saved for backward (version %" PRIu32
                    ", now %" PRIu32 ")",
                    name.text, tensor_summary(self->value).text, self->version, contents->version);
}

/* Borrowed; NULL after an error. */
static storage *find_contents(hp_ctx *c, const stash *self) {
    if (self->lender)
        return self->lender->gather(c, self->lender);
    return self->parcel ? parcel_open(c, self->parcel) : self->value->storage;
}

tensor *stash_fetch(hp_ctx *c, stash *self, const char *role, int number) {
    if (!ctx_ok(c) || (!stash_has_data(self) && !replay_run(c, self->region)))
        return NULL;
    storage *contents = find_contents(c, self);
    if (!contents || !check_unchanged(c, self, contents, role, number))
        return NULL;
    if (self->value->storage && !self->region)
        return object_retain(self->value);
    /* The stash's own tensor will lose its storage again. */
    tensor *alias = tensor_alias(c, self->value);
    if (alias && !alias->storage)
        alias->storage = object_retain(contents);
    return alias;
}

/* What was changed in place stays, so that backward notices. */
void stash_rest(hp_ctx *c, stash *self) {
    const storage *contents = self->value->storage;
    if (self->parcel)
        parcel_close(c, self->parcel);
    else if (self->region && self->region->has_ended && contents &&
             contents->version == self->version)
        drop_storage(c, self);
}

void stash_release(hp_ctx *c, stash *self) {
    if (self->region)
        self->region->slots[self->slot].place = NULL;
    object_release(c, self->value);
    object_release(c, self->parcel);
    object_release(c, self->lender);
    object_release(c, self->region);
    *self = (stash){0};
}
