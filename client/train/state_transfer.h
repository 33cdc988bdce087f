/* Passes the state of training from the workers that have it to the places where it is needed. */
#pragma once

#include "comm/job/mesh.h"
#include "optim/optimizer.h"
#include "parallel/parallel.h"

/* What a worker's parameters, buffers and optimizer state are good for. */
typedef enum worth {
    WORTH_NOTHING,
    WORTH_A_START, /* they are as a newcomer's program made them */
    WORTH_ALL      /* they are those of the job's last commit */
} worth;

/* A worker's state as it was before a recovery, which it keeps until that is committed, unless it
 * is a rollback. So a recovery that is cut short loses nothing. All zeros is empty. */
typedef struct stash {
    tensor **parts; /* counted and plain, or NULL; in the order of state_list_add_all */
    size_t count;
    mesh_location spot;
    int64_t steps_done;
} stash;

/* Unless it is filled already. It shares the memory. */
bool stash_fill(hp_ctx *c, stash *self, const parallel_plan *plan, hp_optimizer *optimizer);
void stash_clear(hp_ctx *c, stash *self);

/* Whether the worker at a place of the whole mesh has anything of a tensor of the state. */
bool heal_is_held_at(const tensor *like, const mesh_location *spot);

/* What a worker tells the others. */
typedef struct claim {
    worth has;
    bool is_in_crew;
    int64_t steps_done; /* these two of its stash */
    mesh_location held_at;
    mesh_location moves_to;
} claim;

typedef struct healing {
    const parallel_plan *plan;
    hp_optimizer *optimizer;
    hp_group *group;
    const claim *claims; /* of its members */
    int64_t count;
    int64_t own;
    worth taken; /* those who have that are the sources */
} healing;

/* Whether the sources have every part between them. */
bool heal_is_possible(hp_ctx *c, const healing *self);

/* Every member calls it, with its parameters in their new place. It sets all the optimizer's counts
 * and settings too. */
bool heal(hp_ctx *c, const healing *self, const stash *kept);
