/* The handle table and the stack of scopes. */
#include "runtime/scope.h"

#include <xxhash.h>

#include "runtime/context.h"

enum { INDEX_BITS = 32 };

typedef struct handle_slot {
    void *object; /* NULL while the slot is free */
    uint32_t generation;
    uint32_t next_free;
    handle_kind kind;
    bool is_kept;
} handle_slot;

void scope_init(handle_table *self) {
    /* Contexts count from different numbers, so that one does not accept another's handles. */
    uintptr_t address = (uintptr_t)self;
    self->first_generation = XXH32(&address, sizeof address, 0) | 1;
}

static handle_slot *find_slot(const handle_table *self, hp_tensor handle) {
    uintptr_t bits = (uintptr_t)handle;
    uint32_t index = (uint32_t)bits;
    if (index >= self->slot_count)
        return NULL;
    handle_slot *found = &self->slots[index];
    return found->object && found->generation == bits >> INDEX_BITS ? found : NULL;
}

static void vacate(hp_ctx *c, handle_slot *vacated) {
    handle_table *self = &c->handles;
    void *released = vacated->object;
    vacated->object = NULL;
    vacated->generation += 2; /* stays odd, so no handle is NULL or poison */
    vacated->next_free = self->first_free;
    self->first_free = (uint32_t)(vacated - self->slots) + 1;
    object_release(c, released);
}

static bool add_free_slot(hp_ctx *c) {
    handle_table *self = &c->handles;
    handle_slot *slots =
        memory_make_room(c, self->slots, self->slot_count, &self->slot_capacity, sizeof *slots);
    if (!slots)
        return false;
    self->slots = slots;
    slots[self->slot_count++] = (handle_slot){.generation = self->first_generation};
    self->first_free = (uint32_t)self->slot_count;
    return true;
}

static bool make_stack_room(hp_ctx *c) {
    handle_table *self = &c->handles;
    hp_tensor *stack =
        memory_make_room(c, self->stack, self->height, &self->stack_capacity, sizeof(hp_tensor));
    if (stack)
        self->stack = stack;
    return stack != NULL;
}

static hp_tensor make_handle(hp_ctx *c, void *instance, handle_kind kind, bool is_kept) {
    if (!instance)
        return POISON;
    handle_table *self = &c->handles;
    if (!ctx_ok(c) || !make_stack_room(c) || (self->first_free == 0 && !add_free_slot(c))) {
        object_release(c, instance);
        return POISON;
    }
    uint32_t index = self->first_free - 1;
    handle_slot *taken = &self->slots[index];
    self->first_free = taken->next_free;
    taken->object = instance;
    taken->kind = kind;
    taken->is_kept = is_kept;
    hp_tensor handle = (hp_tensor)((uintptr_t)taken->generation << INDEX_BITS | index);
    if (!is_kept)
        self->stack[self->height++] = handle;
    return handle;
}

hp_tensor scope_adopt_as(hp_ctx *c, void *instance, handle_kind kind) {
    return make_handle(c, instance, kind, false);
}

void *scope_resolve_as(hp_ctx *c, hp_tensor handle, handle_kind kind) {
    if (!ctx_ok(c))
        return NULL;
    handle_slot *found = find_slot(&c->handles, handle);
    if (found && found->kind == kind)
        return found->object;
    const char *fault = "is used after its scope ended, or in another context";
    if (!handle)
        fault = "is NULL";
    else if (handle == POISON)
        fault = "is the result of a call that failed";
    else if (found)
        fault = "is expected, but the handle is to something else";
    ctx_set_error(c, HP_ERROR_ARGUMENT, "a %s %s", kind == HANDLE_NODE ? "node" : "tensor", fault);
    return NULL;
}

static void unwind(hp_ctx *c, size_t height) {
    handle_table *self = &c->handles;
    while (self->height > height) {
        handle_slot *found = find_slot(self, self->stack[--self->height]);
        if (found)
            vacate(c, found);
    }
}

/* Frees the stack above `height`, but for `results`. Until they have new handles, their own array
 * holds their objects, so that handing them on needs no memory. */
static void unwind_with(hp_ctx *c, size_t height, hp_tensor *results, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (results[i])
            results[i] = object_retain(scope_resolve(c, results[i]));
    unwind(c, height);
    for (int64_t i = 0; i < count; i++)
        if (results[i])
            results[i] = scope_adopt(c, results[i]);
    for (int64_t i = 0; !ctx_ok(c) && i < count; i++)
        results[i] = POISON;
}

scope scope_open(hp_ctx *c) {
    if (!c)
        return (scope){0};
    scope opened = {c->handles.floor};
    c->handles.floor = c->handles.height;
    return opened;
}

void scope_close_with(hp_ctx *c, scope opened, hp_tensor *results, int64_t count) {
    if (!c)
        return;
    unwind_with(c, c->handles.floor, results, count);
    c->handles.floor = opened.outer_floor;
}

void scope_close(hp_ctx *c, scope opened) {
    scope_close_with(c, opened, NULL, 0);
}

void scope_destroy_all(hp_ctx *c) {
    handle_table *self = &c->handles;
    for (size_t i = 0; i < self->slot_count; i++)
        if (self->slots[i].object)
            vacate(c, &self->slots[i]);
    memory_free(c, self->slots);
    memory_free(c, self->stack);
}

void hp_scope_begin(hp_ctx *c) {
    if (!c)
        return;
    if (make_stack_room(c))
        c->handles.stack[c->handles.height++] = NULL;
    else
        c->handles.unmarked_scopes++;
}

hp_tensor hp_scope_return(hp_ctx *c, hp_tensor result) {
    if (!c)
        return POISON;
    handle_table *self = &c->handles;
    if (self->unmarked_scopes > 0) {
        self->unmarked_scopes--;
        return POISON;
    }
    size_t above_mark = self->height;
    while (above_mark > self->floor && self->stack[above_mark - 1])
        above_mark--;
    if (above_mark == self->floor) {
        ctx_set_error(c, HP_ERROR_STATE, "a scope is ended that was not begun here");
        return POISON;
    }
    unwind_with(c, above_mark - 1, &result, 1);
    return result;
}

void hp_scope_end(hp_ctx *c) {
    hp_scope_return(c, NULL);
}

hp_tensor hp_keep(hp_ctx *c, hp_tensor t) {
    return make_handle(c, object_retain(scope_resolve(c, t)), HANDLE_TENSOR, true);
}

static void free_handle(hp_ctx *c, hp_tensor handle, bool is_kept) {
    if (!c || !handle || handle == POISON)
        return;
    handle_slot *found = find_slot(&c->handles, handle);
    if (!found)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a tensor is freed twice, or after its scope ended");
    else if (found->is_kept != is_kept)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "hp_release is for handles from hp_keep, and hp_drop for the others");
    else
        vacate(c, found);
}

void hp_drop(hp_ctx *c, hp_tensor t) {
    free_handle(c, t, false);
}

void hp_release(hp_ctx *c, hp_tensor kept) {
    free_handle(c, kept, true);
}
