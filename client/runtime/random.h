/* Keys for counter-based random numbers. An element's value is a function of a key and of its
 * position, so it does not matter who computes it. */
#pragma once

#include "runtime/object.h"
#include "runtime/threefry.h"

/* A place in a model: a module's path, and how many draws it has made. */
typedef struct module_path {
    object base;
    uint64_t draws;
    uint64_t stream_serial; /* the stream in which it made them */
    char text[];
} module_path;

typedef struct random_state {
    uint64_t seed;
    uint64_t stream; /* a hash of the seed, step and micro-batch */
    uint64_t stream_serial;
} random_state;

/* The site `name` below `parent`. Either may be NULL. */
module_path *module_path_create(hp_ctx *c, const module_path *parent, const char *name);

enum { RANDOM_BETWEEN_STEPS = -1 }; /* in place of a micro-batch */
enum { RANDOM_EVALUATION = -2 };    /* in place of a step */

/* Starts the draws of a micro-batch from the beginning, however often it is called. */
void random_enter_stream(hp_ctx *c, int64_t step, int64_t micro_batch);

/* After other streams, of which each worker may have entered its own: goes on from an earlier
 * state, alike on all workers and with other numbers than were drawn before. */
void random_resume(hp_ctx *c, const random_state *earlier);

/* The key of the running module's next draw. Ops call region_random_key, which knows of replays. */
uint64_t random_next_key(hp_ctx *c);

uint64_t random_key_for_name(const hp_ctx *c, const char *name);
