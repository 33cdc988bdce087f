/* An opaque call: code that a recomputed block traces as one step, and that its recomputation need
 * not, or must not, run again. Custom ops, forward hooks and inner backward passes are such calls.
 * Outside a recomputed block these functions have no effect.
 *
 *     opaque_call e;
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

/* For code with side effects. It runs untraced, and the region keeps its results. In a
 * recomputation this gives those, or NULLs if the forward had no such call here, and returns
 * false. */
bool opaque_call_enter_once(hp_ctx *c, opaque_call *self, const char *name, hp_tensor *results,
                            int64_t count);

/* For a custom op, whose results the region's policy may save. A recomputation runs it only if it
 * has to, and otherwise this gives the results and returns false. */
bool opaque_call_enter_op(hp_ctx *c, opaque_call *self, const char *name, hp_tensor *results,
                          int64_t count);

/* Ends a call whose opaque_call_enter function returned true. */
void opaque_call_leave(hp_ctx *c, const opaque_call *self, const hp_tensor *results, int64_t count);
