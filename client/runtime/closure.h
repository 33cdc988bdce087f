/* Closures, which are users' callbacks kept with their payloads, and lists of them as hooks. */
#pragma once

#include "runtime/object.h"

typedef struct closure {
    object base;
    hp_callback callback;
    int64_t id;
    struct closure *next; /* owned: the next hook in its list */
    int calls_running;
    bool is_removed;
} closure;

/* Calls `function` in a scope of its own, from which only the outputs survive. They start as NULL.
 * The caller's modes are put back afterwards. `what` names it in an error. */
bool closure_call(hp_ctx *c, hp_function function, void *payload, const char *what,
                  const hp_tensor *inputs, int64_t input_count, hp_tensor *outputs,
                  int64_t output_count);

/* A new reference to a closure for a caller's callback, or NULL after an error; the payload is then
 * destroyed. `what` names it in the error. */
closure *closure_take(hp_ctx *c, const hp_callback *given, const char *what);

/* A callback that borrows the closure. closure_take turns it back into a reference. */
hp_callback closure_as_callback(closure *self);

/* Calls a closure as closure_call does. It is an error if the closure is marked as removed. */
bool closure_run(hp_ctx *c, closure *self, const hp_tensor *inputs, int64_t input_count,
                 hp_tensor *outputs, int64_t output_count);

/* Adds a hook at the end of *list. The payload is destroyed at once if `list` is NULL, if anything
 * fails, and in a recomputation, whose forward has added the hook. */
hp_status hooks_add(hp_ctx *c, closure **list, const hp_callback *hook, int64_t *id);

/* Removes the hook `id`, or returns false if it is not there. A hook may remove itself or another
 * while it runs. */
bool hooks_remove(hp_ctx *c, closure **list, int64_t id);

enum { HOOK_MAX_OPERANDS = 32 };

/* Checks a hook's replacement for the tensor that was in `slot`. */
typedef bool hook_check(hp_ctx *c, hp_tensor original, hp_tensor replacement, int64_t slot);

/* Runs each hook on `operands`, of which it may replace the first `replaceable`. `check` may be
 * NULL. */
void hooks_run(hp_ctx *c, closure *list, hp_tensor *operands, int64_t count, int64_t replaceable,
               hook_check *check);
