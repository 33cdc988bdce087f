/* Reference counting for everything that a context holds. */
#pragma once

#include "hp/base.h"

typedef struct object object;

/* Releases what the object refers to. The object's own memory is freed afterwards. */
typedef void (*object_finalizer)(hp_ctx *c, void *self);

/* The first member of every reference-counted struct. */
struct object {
    int64_t references;
    object_finalizer finalize;
    object *next; /* in the list `dying` */
};

typedef struct object_lists {
    object **owned; /* the objects that the user has yet to destroy, oldest first */
    size_t owned_count;
    size_t owned_capacity;

    object *dying; /* the objects without references that are yet to be finalized */
    bool finalizing;
} object_lists;

/* A zeroed object with one reference, or NULL. `finalize` may be NULL. */
void *object_create(hp_ctx *c, size_t bytes, object_finalizer finalize);

/* Adds a reference, and returns its argument. NULL is ignored. */
static inline void *object_retain(void *instance) {
    if (instance)
        ((object *)instance)->references++;
    return instance;
}

/* Drops a reference. NULL is ignored. It never recurses, however long a chain of objects it
 * frees. */
void object_release(hp_ctx *c, void *instance);

/* Ends a hp_..._create: if the context holds no error, it takes over the reference for the user and
 * returns the object. Otherwise it releases the object and returns NULL. */
void *object_own(hp_ctx *c, void *instance);

/* Whether the user has yet to destroy this object. It does not read the object, which may be
 * gone. */
bool object_is_owned(const hp_ctx *c, const void *instance);

/* Does the work of a hp_..._destroy. It is an error if the context does not own the object. */
void object_disown(hp_ctx *c, void *instance);

/* Destroys all that the user has not, newest first. */
void object_disown_all(hp_ctx *c);
