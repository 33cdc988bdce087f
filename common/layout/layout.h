/* Checks, compares and describes layouts. */
#pragma once

#include "common/layout/mesh.h"

enum { LAYOUT_MAX_STAGES = 64 };

/* Whether the layout describes a tensor of a size that can be counted, lying on `mesh`. */
bool layout_check(const Hpd__Layout *layout, const Hpd__Mesh *mesh, failure *why);

bool layout_equal(const Hpd__Layout *a, const Hpd__Layout *b);

/* Of the whole tensor; -1 if a size is negative or the product overflows. */
int64_t layout_bytes(const Hpd__Layout *layout);

/* These four are for a layout that has been checked against its mesh. The stripe counts only where
 * the layout is held. */
bool layout_is_held_at(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position);
stripe layout_stripe(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position,
                     int dimension);
int64_t layout_bytes_at(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position);
phrase layout_describe_by_axes(const Hpd__Layout *layout, const Hpd__Mesh *mesh);

/* As in "Replicate, Shard(0)". */
phrase layout_describe_placements(const Hpd__Layout *layout);
