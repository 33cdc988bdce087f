/* A call into code that a recomputed block's replay need not, or must not, run again: a user's op,
 * a module's hooks, a backward pass. Outside such a block an episode does nothing.
 *
 *     episode e;
 *     if (opaque_call_enter_once(c, &e, "name", results, count)) {
 *         ...fill results...
 *         opaque_call_leave(c, &e, results, count);
 *     }
 */
#pragma once

#include "hp/recompute.h"
#include "runtime/context.h"

typedef struct opaque_call {
    const char *name;
    hp_retention retention;
    ctx_mode outer;
    uint64_t reads;
} opaque_call;

/* For code with side effects. It runs apart from the block, which keeps its results. In a replay
 * this gives those, or NULLs if the forward had no such call here, and returns false. */
bool opaque_call_enter_once(hp_ctx *c, opaque_call *self, const char *name, hp_tensor *results,
                            int64_t count);

/* For a user's op, of which the policy decides. A replay runs it only if it has to. */
bool opaque_call_enter_op(hp_ctx *c, opaque_call *self, const char *name, hp_tensor *results,
                          int64_t count);

void opaque_call_leave(hp_ctx *c, const opaque_call *self, const hp_tensor *results, int64_t count);
