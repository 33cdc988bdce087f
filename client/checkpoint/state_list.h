/* The tensors that make up the state of training, like PyTorch's state_dict, as a checkpoint holds
 * them and a recovery transfers them. */
#pragma once

#include "comm/job/mesh.h"
#include "common/layout/tile.h"
#include "optim/optimizer.h"

/* The name, after a parameter's path and a slash, of its value at the best validation. */
#define BEST_STATE_NAME "best"

/* A tensor of the state. */
typedef struct state_item {
    char name[2 * NAME_SIZE];
    const char *role;   /* as a manifest has it */
    const tensor *like; /* a tensor with the item's dtype, whole shape and layout */
    tensor *own;        /* this worker's row-major part; NULL if other stages hold it */
} state_item;

/* The tile of an item's `like` that the worker at a location of the whole mesh has, if any. */
tile state_tile_at(const tensor *like, const mesh_location *on_whole);

typedef struct state_list {
    state_item *items; /* for memory_free */
    size_t count;
    size_t capacity;
} state_list;

/* How many items from `first` on to bring into host memory together, so that the whole state need
 * not fit there. It is at least one. */
size_t state_list_count_batch(const state_list *self, size_t first);

/* Each of these two adds the same items on every worker. */
bool state_list_add_model(hp_ctx *c, state_list *self, hp_module *model, bool skips_frozen);
bool state_list_add_optimizer(hp_ctx *c, state_list *self, hp_optimizer *optimizer);

/* Adds the model, with its frozen parameters, and the optimizer, whose state must be allocated but
 * may be uninitialized. */
bool state_list_add_all(hp_ctx *c, state_list *self, hp_optimizer *optimizer);
