/* Layouts: how a tensor lies on a mesh. A layout lasts as long as the context, and equal ones are
 * the same pointer. Functions that give one give NULL after an error. */
#pragma once

#include "hp/mesh.h"

typedef enum hp_placement_kind {
    HP_REPLICATE = 0, /* every place along the axis has the same */
    /* A dimension is cut into chunks of ceil(size / places), of which the last may be short or
       empty. Where several axes shard one dimension, each cuts what the axes before it have left.
     */
    HP_SHARD = 1,
    HP_PARTIAL = 2 /* the value is the sum, mean, minimum or maximum of the places' */
} hp_placement_kind;

/* How a tensor lies along one axis. Fields that the kind does not use are 0. */
typedef struct hp_placement {
    int64_t kind;      /* an hp_placement_kind */
    int64_t dimension; /* the one that a shard divides; not negative */
    int64_t op;        /* a partial's: HP_COMM_SUM, HP_COMM_MEAN, HP_COMM_MIN or HP_COMM_MAX */
    /* Above 1, a strided shard: the dimension is that many equal blocks, each is cut, and a place
     * holds its chunk of each. A fused QKV has 3. */
    int64_t blocks;
} hp_placement;

typedef struct hp_layout hp_layout;

/* Makes a layout from one placement for each axis. Shards of one dimension have the same blocks,
 * and a partial minimum or maximum goes with no other kind of partial. */
HP_API const hp_layout *hp_layout_of(hp_ctx *c, hp_mesh *mesh, const hp_placement *placements,
                                     int64_t count);

/* Makes a layout from the axes that shard each dimension, as in `("dp", None, "tp")`. The quotes,
 * and any Nones at the end, may be left out. `(dp, tp)` in place of a name is both, in the mesh's
 * order, and `tp/3` has three blocks. After the list, `sum(tp)`, `mean`, `min` or `max` makes an
 * axis partial. */
HP_API const hp_layout *hp_layout_parse(hp_ctx *c, hp_mesh *mesh, const char *text);

/* Writes a layout as hp_layout_parse reads it, for a tensor of `rank` dimensions. The innermost
 * scope owns the text. */
HP_API const char *hp_layout_format(hp_ctx *c, const hp_layout *layout, int64_t rank);

/* A layout's mesh, and its placement along the mesh's axis of that number. */
HP_API hp_mesh *hp_layout_mesh(hp_ctx *c, const hp_layout *layout);
HP_API hp_status hp_layout_placement(hp_ctx *c, const hp_layout *layout, int64_t axis,
                                     hp_placement *out);

/* A DTensor's layout; NULL for a plain tensor. */
HP_API const hp_layout *hp_tensor_layout(hp_ctx *c, hp_tensor t);
