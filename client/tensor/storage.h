/* The memory behind tensors, and the devices that it can be on. */
#pragma once

#include "runtime/context.h"

/* Storage on meta has a size but no memory. */
typedef enum device { DEVICE_CPU, DEVICE_META } device;

typedef struct storage {
    object base;
    void *data;
    size_t bytes;    /* 0 if it is foreign */
    uint64_t birth;  /* orders the context's storages; a copy that stands in for one has the same */
    uint64_t origin; /* if an op made it: the birth of the one that the op first made, before any
                        replay */
    struct storage **watcher; /* an uncounted pointer to it, cleared when it goes */
    struct lender *lender; /* counted: if it holds a gathered parameter, who can gather it again */
    uint32_t version;      /* counts the changes made in place */
    bool is_meta;
    bool is_foreign;   /* the memory is the user's */
    bool is_parameter; /* or a buffer */
    bool is_blank;     /* from hp_module_to_empty, and not written since */
} storage;

/* Uninitialized, or NULL after an error. */
storage *storage_create(hp_ctx *c, size_t bytes, device where);

static inline void storage_note_change(storage *changed) {
    changed->version++;
    changed->is_blank = false;
}

/* Whether a write has to be left out, since a replay's forward has made it. */
static inline bool storage_predates_replay(const hp_ctx *c, const storage *target) {
    return target->birth < c->mode.replay_birth;
}

/* The same, or since it would change the model in what is only a rehearsal. */
static inline bool storage_is_spared_writes(const hp_ctx *c, const storage *target) {
    return storage_predates_replay(c, target) || (c->mode.rehearses && target->is_parameter);
}

/* NULL is the context's device. */
bool device_parse(hp_ctx *c, const char *name, device *out);

const char *device_name(device which);
