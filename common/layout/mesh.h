/* The protocol's meshes. */
#pragma once

#include "common/layout/placement.h"

#define MESH_USUAL_NAME "main"

enum { AXIS_NAME_SIZE = 32 };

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
