/* Device meshes as the protocol has them, for both hpd and the workers. */
#pragma once

#include "common/layout/placement.h"

#define MESH_USUAL_NAME "main"

enum { AXIS_NAME_SIZE = 32 };

/* A mesh with storage for its axes. It points into itself, so it must not be copied. */
typedef struct mesh_description {
    Hpd__Mesh mesh;
    Hpd__Axis axes[MESH_MAX_AXES];
    Hpd__Axis *pointers[MESH_MAX_AXES];
    char names[MESH_MAX_AXES][AXIS_NAME_SIZE];
} mesh_description;

/* Parses axes as in "dp=2,tp=4"; NULL gives a mesh without axes. It borrows `name`. */
bool mesh_parse(mesh_description *out, const char *name, const char *axes, failure *why);

/* Appends an axis, named by the first `length` bytes of `name`. The axis and its name must fit. */
void mesh_description_add(mesh_description *self, const char *name, size_t length, uint32_t size);

/* The length of the axis name that a text begins with: its letters, digits and underscores. */
size_t mesh_name_length(const char *text);

/* The sizes of all the axes multiplied, as a double, which cannot overflow. */
double mesh_count_places(const Hpd__Mesh *mesh);

/* Whether the axes are well named and have exactly `workers` places. */
bool mesh_check(const Hpd__Mesh *mesh, uint32_t workers, failure *why);

/* Whether two meshes' axes have the same names and sizes, in the same order. */
bool mesh_same_axes(const Hpd__Mesh *a, const Hpd__Mesh *b);

/* The mesh's axes, as in "dp=2,tp=2". */
phrase mesh_describe(const Hpd__Mesh *mesh);

/* The coordinate along `axis` of the row-major `position`. */
uint32_t mesh_coordinate(const Hpd__Mesh *mesh, size_t position, size_t axis);
