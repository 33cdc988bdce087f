/* Counts references, and finalizes objects in a loop. */
#include "runtime/object.h"

#include <stdlib.h>
#include <string.h>

#include "common/array.h"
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

void object_release(hp_ctx *c, void *instance) {
    object *released = instance;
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

static bool make_room(hp_ctx *c, object_lists *lists) {
    object **grown = array_reserve(lists->owned, &lists->owned_capacity, lists->owned_count + 1,
                                   sizeof(object *));
    if (!grown)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory");
    lists->owned = grown;
    return true;
}

void *object_own(hp_ctx *c, void *instance) {
    if (!instance || !ctx_ok(c) || !make_room(c, &c->objects)) {
        object_release(c, instance);
        return NULL;
    }
    c->objects.owned[c->objects.owned_count++] = instance;
    return instance;
}

/* Searches from both ends, since objects mostly go in the order that they came, or in its reverse.
 * The object may be gone, so it is not read. */
static object **find_owned(const object_lists *lists, const void *instance) {
    for (size_t front = 0, back = lists->owned_count; front < back; front++, back--) {
        if (lists->owned[back - 1] == instance)
            return &lists->owned[back - 1];
        if (lists->owned[front] == instance)
            return &lists->owned[front];
    }
    return NULL;
}

bool object_is_owned(const hp_ctx *c, const void *instance) {
    return find_owned(&c->objects, instance) != NULL;
}

void object_disown(hp_ctx *c, void *instance) {
    if (!c || !instance)
        return;
    object_lists *lists = &c->objects;
    object **place = find_owned(lists, instance);
    if (!place) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot destroy an object that was destroyed already, is part of another, or "
                      "is another context's");
        return;
    }
    object **last = lists->owned + --lists->owned_count;
    memmove(place, place + 1, (size_t)(last - place) * sizeof(object *));
    object_release(c, instance);
}

void object_disown_all(hp_ctx *c) {
    object_lists *lists = &c->objects;
    while (lists->owned_count > 0)
        object_disown(c, lists->owned[lists->owned_count - 1]);
    free(lists->owned);
    lists->owned = NULL;
    lists->owned_capacity = 0;
}
