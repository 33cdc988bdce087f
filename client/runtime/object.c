/* Counts references, and finalizes objects in a loop. */
#include "runtime/object.h"

#include <string.h>

#include "runtime/context.h"

void *object_create(hp_ctx *c, size_t bytes, object_finalizer finalize) {
    object *created = memory_allocate(c, bytes);
    if (!created)
        return NULL;
    memset(created, 0, bytes);
    created->references = 1;
    created->finalize = finalize;
    return created;
}

void object_release(hp_ctx *c, void *counted) {
    object *released = counted;
    if (!released || --released->references > 0)
        return;
    object_lists *lists = &c->objects;
    released->next = lists->dying;
    lists->dying = released;
    if (lists->finalizing)
        return;
    lists->finalizing = true;
    while (lists->dying) {
        object *dead = lists->dying;
        lists->dying = dead->next;
        if (dead->finalize)
            dead->finalize(c, dead);
        memory_free(c, dead);
    }
    lists->finalizing = false;
}

void *object_own(hp_ctx *c, void *counted) {
    object *owned = counted;
    if (!owned || !ctx_ok(c)) {
        object_release(c, owned);
        return NULL;
    }
    owned->next = c->objects.owned;
    c->objects.owned = owned;
    return owned;
}

bool object_is_owned(const hp_ctx *c, const void *counted) {
    const object *owned = c->objects.owned;
    while (owned && owned != counted)
        owned = owned->next;
    return owned != NULL;
}

void object_disown(hp_ctx *c, void *counted) {
    if (!c || !counted)
        return;
    object **link = &c->objects.owned;
    while (*link && *link != counted)
        link = &(*link)->next;
    if (!*link) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot destroy an object that was destroyed already, is part of another, or "
                      "is another context's");
        return;
    }
    *link = (*link)->next;
    object_release(c, counted);
}

void object_disown_all(hp_ctx *c) {
    while (c->objects.owned)
        object_disown(c, c->objects.owned);
}
