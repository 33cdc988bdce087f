/* Handles, and the scopes that own them. A handle is a slot's index and a count of that slot's
 * uses, so one that has outlived its object is recognised. */
#pragma once

#include "hp/base.h"

/* The handle that a call gives after an error. No slot has it. */
#define POISON ((hp_tensor)1)

typedef struct handle_table {
    struct handle_slot *slots;
    size_t slot_count;
    size_t slot_capacity;
    uint32_t first_free; /* the first free slot's index plus 1, or 0 */
    uint32_t first_generation;
    /* The handles of all open scopes; NULL marks where one of the user's begins. */
    hp_tensor *stack;
    size_t height;
    size_t stack_capacity;
    size_t floor;           /* where the library's innermost scope begins */
    size_t unmarked_scopes; /* scopes that the user began without memory for a mark */
} handle_table;

/* A scope of the library's own. The user can neither end it nor leave one open beyond it. */
typedef struct scope {
    size_t outer_floor;
} scope;

/* Sets up a zeroed table, and at the context's end releases the object of every handle. */
void scope_init(handle_table *self);
void scope_destroy_all(hp_ctx *c);

/* Opens a scope, and closes it, which releases the handles that were made in between. */
scope scope_open(hp_ctx *c);
void scope_close(hp_ctx *c, scope opened);

/* Closes the scope, and replaces each of `results` with a handle in the scope around it. NULL
 * stays NULL. After an error all become poison. */
void scope_close_with(hp_ctx *c, scope opened, hp_tensor *results, int64_t count);

static inline hp_tensor scope_close_returning(hp_ctx *c, scope opened, hp_tensor result) {
    scope_close_with(c, opened, &result, 1);
    return result;
}

typedef enum handle_kind { HANDLE_TENSOR, HANDLE_NODE, HANDLE_TEXT } handle_kind;

/* Takes over a reference for the innermost scope. NULL, or an error, gives poison. */
hp_tensor scope_adopt_as(hp_ctx *c, void *instance, handle_kind kind);

static inline hp_tensor scope_adopt(hp_ctx *c, void *instance) {
    return scope_adopt_as(c, instance, HANDLE_TENSOR);
}

/* The object behind a handle, borrowed; NULL after an error. */
void *scope_resolve_as(hp_ctx *c, hp_tensor handle, handle_kind kind);

static inline void *scope_resolve(hp_ctx *c, hp_tensor handle) {
    return scope_resolve_as(c, handle, HANDLE_TENSOR);
}
