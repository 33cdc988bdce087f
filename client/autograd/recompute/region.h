/* One call of a recomputed block.
 *
 * Its forward builds the ordinary graph, and logs each step that it takes. At its end the tensors
 * that the graph saved lose their data. The replay calls the block again, checks it against the
 * log, and hands what it would save to the original graph, in the same order. So backward adds the
 * same numbers in the same order as without recompute.
 *
 * Regions nest. A forward is logged by every region around it, while a replay treats the blocks
 * inside it as plain code. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "autograd/graph/saved_tensor.h"
#include "hp/recompute.h"
#include "runtime/closure.h"

enum { STEP_NAME_SIZE = 40 };

/* A tensor that the replay is given rather than computes. */
typedef struct kept {
    saved_tensor saved; /* empty if the tensor was absent */
    bool requires_grad;
    struct attribute *attributes; /* counted */
} kept;

/* An op, a random draw, or a call that counts as one step. */
typedef struct step {
    char name[STEP_NAME_SIZE];
    uint64_t identity; /* a hash of the name and the module's path */
    uint64_t form;     /* of an op's shapes and dtypes */
    uint64_t sources;  /* of what it reads from outside the block; for a draw, the key */
    uint64_t origin;   /* of an op's first output */
    spec result;       /* an op's first, for messages */
    kept *results;     /* of a call, or of an op that is saved */
    int result_count;
    bool is_skipped; /* the replay takes the results instead */
} step;

/* Something that the forward saved. */
typedef struct slot {
    saved_tensor *place; /* NULL once the graph is done with it */
    size_t needs;        /* how many steps have to be computed to give it */
    uint64_t fingerprint;
} region_slot;

typedef struct region {
    object base;
    closure *block;
    hp_recompute_options options; /* the policy only during the forward */
    ctx_mode mode; /* around the forward; the site is counted, and the region is the next one out */
    kept *inputs;
    int input_count;
    int output_count;

    step *steps;
    size_t step_count;
    size_t step_capacity;
    region_slot *slots;
    size_t slot_count;
    size_t slot_capacity;
    uint64_t first_serial; /* the forward made the storages from this one */
    uint64_t end_serial;   /* up to this */
    uint64_t reads_seen;
    size_t last_read; /* the steps that came before the block last looked at a tensor's data */
    bool has_ended;

    bool is_replaying;
    size_t cursor;   /* the next step */
    size_t horizon;  /* the steps to compute */
    size_t captured; /* slots so far */
    size_t wanted;   /* slots up to the last empty one */
} region;

/* ---- The forward ---- */

/* Runs `block` as a region, and gives its outputs in the caller's scope. */
void region_run(hp_ctx *c, closure *block, const hp_recompute_options *options,
                const hp_tensor *inputs, int input_count, hp_tensor *outputs, int output_count);

void region_add_slot(hp_ctx *c, region *self, saved_tensor *place, bool is_result);

/* How many steps have to be computed for the empty slots. */
size_t region_find_horizon(const region *self);

/* A step for a name, with no more than its identity. */
step step_named(hp_ctx *c, const char *name);

/* The same, with the operands that it reads. Any may be NULL. */
step step_using(hp_ctx *c, const region *within, const char *name, tensor *const *inputs,
                int input_count);

step step_of_op(hp_ctx *c, const region *within, const op_call *call);

/* A hash of which tensor this is, and in what state. */
uint64_t step_fingerprint(hp_ctx *c, const region *within, const tensor *t);

/* For a call that runs only once, and so must be told from another module's of the same path. */
step step_at_site(hp_ctx *c, const char *name);

/* Logs, or in a replay checks, that something other than an op reads these tensors. Returns ctx_ok.
 */
bool region_note_use(hp_ctx *c, const char *name, tensor *const *inputs, int input_count);

/* The same before a tensor is changed in place. `source` may be NULL. */
bool region_note_write(hp_ctx *c, const tensor *target, tensor *source);

/* Both add to the log of the mode's region and those around it. An op comes after it is recorded.
 */
void region_log_op(hp_ctx *c, const op_call *call);
void region_log_call(hp_ctx *c, const char *name, hp_retention retention, const hp_tensor *results,
                     int64_t count);

/* What the innermost region wants done with an op's results. */
hp_retention region_ask_policy(hp_ctx *c, const region *self, const char *name, int64_t bytes,
                               bool is_costly);

/* The key of the next random draw, inside a region or outside. */
uint64_t region_random_key(hp_ctx *c);

/* ---- The replay ---- */

/* Refills the region's empty slots. */
bool replay_run(hp_ctx *c, region *self);

/* Is given each tensor that the replay would save. */
void replay_capture(hp_ctx *c, region *self, const tensor *t);

/* Moves past a step that reads operands, and checks them. NULL as for replay_match. */
step *replay_check(hp_ctx *c, region *self, const step *taken);

/* In place of computing an op whose outputs are inferred. */
bool replay_op(hp_ctx *c, region *self, const op_call *call);

/* Moves past the step that is like `taken`. NULL if there is none, which is an error while slots
 * are still wanted. */
step *replay_match(hp_ctx *c, region *self, const step *taken);

/* A handle to a kept tensor, which is on meta if its data was not needed. */
hp_tensor replay_give(hp_ctx *c, kept *given, const char *role, int number);
