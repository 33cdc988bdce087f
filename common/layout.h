/* Checks, compares and describes meshes and layouts. */
#pragma once

#include "common/failure.h"
#include "common/text.h"
#include "proto/hpd.pb-c.h"

enum { MESH_MAX_AXES = 8, LAYOUT_MAX_DIMENSIONS = 8 };

/* Whether the axes are well named and have exactly `workers` places. */
bool mesh_check(const Hpd__Mesh *mesh, uint32_t workers, failure *why);

bool mesh_same_axes(const Hpd__Mesh *a, const Hpd__Mesh *b);

/* As in "dp=2,tp=2". */
phrase mesh_describe(const Hpd__Mesh *mesh);

/* The coordinate along `axis` of the row-major `position`. */
uint32_t mesh_coordinate(const Hpd__Mesh *mesh, size_t position, size_t axis);

/* Whether the layout describes a tensor of a size that can be counted, lying on `mesh`. */
bool layout_check(const Hpd__Layout *layout, const Hpd__Mesh *mesh, failure *why);

bool layout_equal(const Hpd__Layout *a, const Hpd__Layout *b);

/* Of the whole tensor; -1 if a size is negative or the product overflows. */
int64_t layout_bytes(const Hpd__Layout *layout);

/* As in "Shard(0)". */
phrase placement_describe(const Hpd__Placement *placement);

/* As in "Replicate, Shard(0)". */
phrase layout_describe_placements(const Hpd__Layout *layout);
