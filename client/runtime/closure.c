/* Calls users' callbacks, and keeps lists of hooks. */
#include "runtime/closure.h"

#include "runtime/context.h"
#include "runtime/sized.h"

bool closure_call(hp_ctx *c, hp_function function, void *payload, const char *what,
                  const hp_tensor *inputs, int64_t input_count, hp_tensor *outputs,
                  int64_t output_count) {
    for (int64_t i = 0; i < output_count; i++)
        outputs[i] = ctx_ok(c) ? NULL : POISON;
    if (!ctx_ok(c))
        return false;
    ctx_mode outer = c->mode;
    c->mode.implicit_replication = false;
    scope opened = scope_open(c);
    ctx_note_callback(c, function(c, payload, inputs, input_count, outputs, output_count), what);
    scope_close_with(c, opened, outputs, output_count);
    c->mode = outer;
    return ctx_ok(c);
}

static void destroy_payload(closure *self) {
    hp_destructor destroy = self->callback.destroy;
    self->callback.destroy = NULL;
    if (destroy)
        destroy(self->callback.payload);
}

/* A graph may hold a removed hook for long, but will not call it. */
static void destroy_payload_if_done(closure *self) {
    if (self->is_removed && self->calls_running == 0)
        destroy_payload(self);
}

static void finalize(hp_ctx *c, void *object_pointer) {
    closure *self = object_pointer;
    destroy_payload(self);
    object_release(c, self->next);
}

bool closure_run(hp_ctx *c, closure *self, const hp_tensor *inputs, int64_t input_count,
                 hp_tensor *outputs, int64_t output_count) {
    if (self->is_removed)
        ctx_set_error(c, HP_ERROR_STATE, "the module was destroyed, and cannot be run again");
    return closure_call(c, self->callback.function, self->callback.payload, "the block", inputs,
                        input_count, outputs, output_count);
}

static hp_status run_borrowed(hp_ctx *c, void *borrowed, const hp_tensor *inputs,
                              int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    closure_run(c, borrowed, inputs, input_count, outputs, output_count);
    return hp_check(c);
}

hp_callback closure_as_callback(closure *self) {
    return (hp_callback){sizeof(hp_callback), .function = run_borrowed, .payload = self};
}

static closure *create(hp_ctx *c, const hp_callback *callback, const char *what) {
    if (!callback->function)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s has no function", what);
    closure *made = ctx_ok(c) ? object_create(c, sizeof *made, finalize) : NULL;
    if (made)
        made->callback = *callback;
    else if (callback->destroy)
        callback->destroy(callback->payload);
    return made;
}

closure *closure_take(hp_ctx *c, const hp_callback *given, const char *what) {
    hp_callback callback;
    bool is_borrowed = SIZED_READ(c, &callback, given, "hp_callback") &&
                       callback.function == run_borrowed && !callback.destroy;
    return is_borrowed ? object_retain(callback.payload) : create(c, &callback, what);
}

hp_status hooks_add(hp_ctx *c, closure **list, const hp_callback *hook, int64_t *id) {
    hp_callback callback;
    SIZED_READ(c, &callback, hook, "hp_callback");
    closure *added = create(c, &callback, "a hook");
    if (added && ctx_is_recomputing(c)) {
        object_release(c, added);
        return HP_OK;
    }
    if (id)
        *id = 0;
    if (!added || !list) {
        object_release(c, added);
        return hp_check(c);
    }
    added->id = ++c->hooks_added;
    while (*list)
        list = &(*list)->next;
    *list = added;
    if (id)
        *id = added->id;
    return HP_OK;
}

bool hooks_remove(hp_ctx *c, closure **list, int64_t id) {
    if (ctx_is_recomputing(c))
        return true;
    while (*list && (*list)->id != id)
        list = &(*list)->next;
    closure *removed = *list;
    if (!removed)
        return false;
    removed->is_removed = true;
    *list = object_retain(removed->next);
    destroy_payload_if_done(removed);
    object_release(c, removed);
    return true;
}

static void run_hook(hp_ctx *c, const hp_callback *hook, hp_tensor *operands, int64_t count,
                     int64_t replaceable, hook_check *check) {
    hp_tensor replacements[HOOK_MAX_OPERANDS];
    if (!closure_call(c, hook->function, hook->payload, "a hook", operands, count, replacements,
                      replaceable))
        return;
    for (int64_t i = 0; i < replaceable; i++)
        if (replacements[i] && (!check || check(c, operands[i], replacements[i], i)))
            operands[i] = replacements[i];
}

void hooks_run(hp_ctx *c, closure *list, hp_tensor *operands, int64_t count, int64_t replaceable,
               hook_check *check) {
    for (closure *current = object_retain(list); current;) {
        current->calls_running++;
        if (!current->is_removed)
            run_hook(c, &current->callback, operands, count, replaceable, check);
        current->calls_running--;
        destroy_payload_if_done(current);
        closure *next = object_retain(current->next);
        object_release(c, current);
        current = next;
    }
}
