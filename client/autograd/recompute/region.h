/* Activation checkpointing: a region is one call of a recomputed block.
 *
 * Its forward builds the ordinary graph, and traces each step that it takes. At its end the saved
 * tensors lose their data. The recomputation calls the block again, checks it against the trace,
 * and hands what it would save to the original graph, in the same order. So backward adds the same
 * numbers in the same order as without checkpointing.
 *
 * Regions nest. A forward is traced by every region around it, while a recomputation treats the
 * blocks inside it as plain code. */
#pragma once

#include "autograd/recompute/trace.h"
#include "hp/recompute.h"
#include "runtime/closure.h"

/* A tensor that the forward saved for backward. */
typedef struct region_slot {
    saved_tensor *place; /* NULL once the graph is done with it */
    size_t steps_needed; /* how many steps have to be computed to give it */
    uint64_t fingerprint;
} region_slot;

struct region {
    saved_tensor_hooks hooks; /* first, so that the hooks lead back to the region */
    closure *block;
    hp_recompute_options options; /* the policy's payload is valid only during the forward */
    /* The mode around the forward. Its `path` and `packing` are retained, and its `region` is the
     * next one out. */
    ctx_mode mode;
    kept_tensor *inputs;
    int input_count;
    int output_count;

    trace_entry *steps; /* the trace */
    size_t step_count;
    size_t step_capacity;
    region_slot *slots;
    size_t slot_count;
    size_t slot_capacity;
    uint64_t first_serial; /* the forward made the storages from this serial */
    uint64_t end_serial;   /* up to this serial, exclusive */
    uint64_t reads_seen;   /* the context's count of data reads at the last step */
    size_t last_read;      /* how many steps came before the block last read a tensor's data */

    /* The state of a recomputation. */
    bool is_recomputing;
    size_t cursor;           /* the next step of the trace */
    size_t steps_to_compute; /* later steps run on meta */
    size_t slots_seen;       /* how many tensors it has saved so far */
    size_t slots_wanted;     /* the slots up to the last one that lacks data */
};

/* Runs `block` as a region, and gives its outputs in the caller's scope. */
void region_run(hp_ctx *c, closure *block, const hp_recompute_options *options,
                const hp_tensor *inputs, int input_count, hp_tensor *outputs, int output_count);

/* Traces, or in a recomputation checks, that something other than an op reads these tensors.
 * Returns ctx_ok. */
bool region_note_use(hp_ctx *c, const char *name, tensor *const *inputs, int input_count);

/* As region_note_use, before `target` is changed in place. `source` may be NULL. */
bool region_note_write(hp_ctx *c, const tensor *target, tensor *source);

/* Add an op, after its node is recorded, or an opaque call to the trace of the running region and
 * of those around it. */
void region_log_op(hp_ctx *c, const op_call *call);
void region_log_call(hp_ctx *c, const char *name, hp_retention retention, const hp_tensor *results,
                     int64_t count);

/* Selective checkpointing: what the region's policy wants done with an op's results. */
hp_retention region_ask_policy(hp_ctx *c, const region *self, const char *name, int64_t bytes,
                               bool is_costly);

/* The key of the next random draw, inside a region or outside. A recomputation gets its
 * forward's. */
uint64_t region_random_key(hp_ctx *c);
