/* Texts that a user attaches to a tensor by name. */
#include <string.h>

#include "tensor/tensor.h"

typedef struct attribute {
    object base;
    struct attribute *next; /* owned */
    const char *value;
    char name[]; /* the value follows it */
} attribute;

static void finalize(hp_ctx *c, void *self) {
    object_release(c, ((attribute *)self)->next);
}

/* The link to the attribute, or else the one that ends the list. NULL after an error. */
static attribute **find(hp_ctx *c, hp_tensor t, const char *name) {
    tensor *owner = tensor_of(c, t);
    if (!owner || !ctx_require(c, name, "an attribute's name"))
        return NULL;
    attribute **link = &owner->attributes;
    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    return link;
}

static attribute *create(hp_ctx *c, const char *name, const char *value) {
    size_t name_size = strlen(name) + 1;
    size_t value_size = strlen(value) + 1;
    attribute *made = object_create(c, sizeof *made + name_size + value_size, finalize);
    if (!made)
        return NULL;
    memcpy(made->name, name, name_size);
    made->value = memcpy(made->name + name_size, value, value_size);
    return made;
}

hp_status hp_tensor_set_attribute(hp_ctx *c, hp_tensor t, const char *name, const char *value) {
    attribute **link = find(c, t, name);
    attribute *added = link && value ? create(c, name, value) : NULL;
    if (!link || !ctx_ok(c))
        return hp_check(c);
    attribute *replaced = *link;
    *link = replaced ? object_retain(replaced->next) : NULL;
    object_release(c, replaced);
    if (added) {
        added->next = *link;
        *link = added;
    }
    return HP_OK;
}

const char *hp_tensor_attribute(hp_ctx *c, hp_tensor t, const char *name) {
    attribute **link = find(c, t, name);
    return link && *link ? (*link)->value : NULL;
}
