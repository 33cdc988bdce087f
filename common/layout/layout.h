/* Layouts as the protocol and hpd's registry have them: a tensor's shape, dtype and placements on a
 * mesh, like PyTorch's DTensorSpec. */
#pragma once

#include "common/layout/mesh.h"

enum { LAYOUT_MAX_STAGES = 64 };

/* Whether the layout describes a tensor of a size that can be counted, lying on `mesh`. */
bool layout_check(const Hpd__Layout *layout, const Hpd__Mesh *mesh, failure *why);

bool layout_equal(const Hpd__Layout *a, const Hpd__Layout *b);

/* The bytes of the whole tensor; -1 if a size is negative or the count overflows. */
int64_t layout_bytes(const Hpd__Layout *layout);

/* The next four functions take a layout that layout_check has accepted for the mesh. A `position`
 * is a worker's, in the mesh's row-major order. */

/* Whether the position's pipeline stage holds the tensor. */
bool layout_is_held_at(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position);

/* What the position holds of one dimension, if its stage holds the tensor. */
stripe layout_stripe(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position,
                     int dimension);

/* The bytes that the position holds. */
int64_t layout_bytes_at(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position);

/* The layout by the axes' names, as in `("tp", None) at pp=1`. */
phrase layout_describe_by_axes(const Hpd__Layout *layout, const Hpd__Mesh *mesh);

/* The layout by its placements, as in "Replicate, Shard(0)". */
phrase layout_describe_placements(const Hpd__Layout *layout);
