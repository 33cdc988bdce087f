/* Keys for counter-based random numbers. An element's value is a function of a key and of its
 * position, so it does not matter who computes it. */
#pragma once

#include "runtime/object.h"
#include "runtime/threefry.h"

/* A module's or parameter's path, such as "blocks.3.mlp", and how many random draws it has made. */
typedef struct module_path {
    object base;
    uint64_t draws;
    uint64_t stream_serial; /* the stream in which it made those draws */
    char text[];
} module_path;

typedef struct random_state {
    uint64_t seed;
    uint64_t stream; /* a hash of the seed, step and micro-batch */
    uint64_t stream_serial;
} random_state;

/* A new reference to the path of `name` below `parent`. Either may be NULL. */
module_path *module_path_create(hp_ctx *c, const module_path *parent, const char *name);

enum { RANDOM_BETWEEN_STEPS = -1 }; /* in place of a micro-batch */
enum { RANDOM_EVALUATION = -2 };    /* in place of a step */

/* Starts the draws of a micro-batch from the beginning, however often it is called. */
void random_enter_stream(hp_ctx *c, int64_t step, int64_t micro_batch);

/* Goes on from an earlier state, after streams that may have differed between workers. All workers
 * then draw alike, and other numbers than were drawn before. */
void random_resume(hp_ctx *c, const random_state *earlier);

/* The key of the running module's next draw. Ops call region_random_key instead, which gives a
 * recomputation the keys of its forward. */
uint64_t random_next_key(hp_ctx *c);

/* A key that depends only on the seed and `name`, for a parameter's initial values. */
uint64_t random_key_for_name(const hp_ctx *c, const char *name);
