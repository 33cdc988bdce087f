/* Checks, compares and describes meshes and layouts. */
#pragma once

#include "common/placement.h"

#define MESH_USUAL_NAME "main"

enum { AXIS_NAME_SIZE = 32, LAYOUT_MAX_STAGES = 64 };

/* A mesh with room for its axes. It must not be copied. */
typedef struct mesh_description {
    Hpd__Mesh mesh;
    Hpd__Axis axes[MESH_MAX_AXES];
    Hpd__Axis *pointers[MESH_MAX_AXES];
    char names[MESH_MAX_AXES][AXIS_NAME_SIZE];
} mesh_description;

/* Reads axes as in "dp=2,tp=4", or with NULL none. It borrows the name. */
bool mesh_parse(mesh_description *out, const char *name, const char *axes, failure *why);

/* There must be room, for the axis and for its name. */
void mesh_description_add(mesh_description *self, const char *name, size_t length, uint32_t size);

/* Of the axis's name that a text begins with: letters, digits and underscores. */
size_t mesh_name_length(const char *text);

/* As a double, which cannot overflow. */
double mesh_count_places(const Hpd__Mesh *mesh);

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

/* These four are for a layout that has been checked against its mesh. The stripe counts only where
 * the layout is held. */
bool layout_is_held_at(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position);
stripe layout_stripe(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position,
                     int dimension);
int64_t layout_bytes_at(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position);
phrase layout_describe_by_axes(const Hpd__Layout *layout, const Hpd__Mesh *mesh);

/* As in "Replicate, Shard(0)". */
phrase layout_describe_placements(const Hpd__Layout *layout);
