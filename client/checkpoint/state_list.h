/* The tensors that make up the state of training, as a checkpoint holds them and a recovery moves
 * them. */
#pragma once

#include "comm/job/mesh.h"
#include "common/layout/tile.h"
#include "optim/optimizer.h"

/* A tensor of the state. */
typedef struct state_item {
    char name[2 * NAME_SIZE];
    const char *role;
    const tensor *like; /* which has its dtype, its whole shape and its layout */
    tensor *own;        /* this worker's row-major part; NULL if other stages hold it */
} state_item;

/* The tile of an item's `like` that the worker at a place of the whole mesh has, if it has any. */
tile state_tile_at(const tensor *like, const mesh_location *on_whole);

typedef struct state_list {
    state_item *items; /* for memory_free */
    size_t count;
    size_t capacity;
} state_list;

/* Both add the same items on every worker. */
bool state_list_add_model(hp_ctx *c, state_list *self, hp_module *model, bool skips_frozen);
bool state_list_add_optimizer(hp_ctx *c, state_list *self, hp_optimizer *optimizer);

/* Both, with the frozen parameters. The optimizer's state must be allocated, but may be blank. */
bool state_list_add_all(hp_ctx *c, state_list *self, hp_optimizer *optimizer);
