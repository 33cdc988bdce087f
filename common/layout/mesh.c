/* Parses, checks and describes the protocol's device meshes. */
#include "common/layout/mesh.h"

#include <stdlib.h>
#include <string.h>

size_t mesh_name_length(const char *text) {
    return strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
}

void mesh_description_add(mesh_description *self, const char *name, size_t length, uint32_t size) {
    size_t axis = self->mesh.n_axes++;
    hpd__axis__init(&self->axes[axis]);
    self->axes[axis].name = memcpy(self->names[axis], name, length);
    self->axes[axis].size = size;
    self->pointers[axis] = &self->axes[axis];
}

bool mesh_parse(mesh_description *out, const char *name, const char *axes, failure *why) {
    *out = (mesh_description){HPD__MESH__INIT};
    out->mesh.name = (char *)name;
    out->mesh.axes = out->pointers;
    if (axes && (!text_is_name(name) || strlen(name) >= 2 * AXIS_NAME_SIZE || strchr(name, '[')))
        return FAIL(why, "a mesh's name is 1 to %d printable bytes without a [",
                    2 * AXIS_NAME_SIZE - 1);
    for (const char *next = axes; next;) {
        size_t length = mesh_name_length(next);
        char *end = NULL;
        long size = next[length] == '=' ? strtol(next + length + 1, &end, 10) : 0;
        if (length == 0 || length >= AXIS_NAME_SIZE || size < 1 || size > UINT16_MAX ||
            (*end && *end != ',') || out->mesh.n_axes == MESH_MAX_AXES)
            return FAIL(
                why, "a mesh is up to %d axes of 1 to %d places, as in dp=2,tp=4, not \"%.200s\"",
                MESH_MAX_AXES, UINT16_MAX, axes);
        mesh_description_add(out, next, length, (uint32_t)size);
        next = *end ? end + 1 + strspn(end + 1, " ") : NULL;
    }
    return true;
}

static bool check_axis(const Hpd__Mesh *mesh, size_t axis, failure *why) {
    const char *name = mesh->axes[axis]->name;
    if (!*name || name[mesh_name_length(name)] || strlen(name) >= AXIS_NAME_SIZE ||
        strcmp(name, "None") == 0)
        return FAIL(
            why,
            "axis %zu of mesh %s needs a name of letters, digits and underscores, other than None",
            axis, mesh->name);
    if (mesh->axes[axis]->size == 0)
        return FAIL(why, "axis %s of mesh %s has no places", name, mesh->name);
    for (size_t earlier = 0; earlier < axis; earlier++)
        if (strcmp(mesh->axes[earlier]->name, name) == 0)
            return FAIL(why, "mesh %s has two axes named %s", mesh->name, name);
    return true;
}

double mesh_count_places(const Hpd__Mesh *mesh) {
    double places = 1;
    for (size_t axis = 0; axis < mesh->n_axes; axis++)
        places *= mesh->axes[axis]->size;
    return places;
}

bool mesh_check(const Hpd__Mesh *mesh, uint32_t workers, failure *why) {
    if (!text_is_name(mesh->name))
        return FAIL(why, "a mesh has no valid name");
    if (mesh->n_axes == 0 || mesh->n_axes > MESH_MAX_AXES)
        return FAIL(why, "mesh %s has %zu axes; 1 to %d are allowed", mesh->name, mesh->n_axes,
                    MESH_MAX_AXES);
    for (size_t axis = 0; axis < mesh->n_axes; axis++)
        if (!check_axis(mesh, axis, why))
            return false;
    double places = mesh_count_places(mesh);
    if (places != workers)
        return FAIL(why, "mesh %s (%s) has %.0f places, but the job has %u worker%s", mesh->name,
                    mesh_describe(mesh).text, places, workers, workers == 1 ? "" : "s");
    return true;
}

bool mesh_same_axes(const Hpd__Mesh *a, const Hpd__Mesh *b) {
    if (a->n_axes != b->n_axes)
        return false;
    for (size_t i = 0; i < a->n_axes; i++)
        if (a->axes[i]->size != b->axes[i]->size || strcmp(a->axes[i]->name, b->axes[i]->name) != 0)
            return false;
    return true;
}

phrase mesh_describe(const Hpd__Mesh *mesh) {
    phrase result = {""};
    for (size_t i = 0; i < mesh->n_axes; i++)
        text_append(result.text, sizeof result.text, "%s%s=%u", i > 0 ? "," : "",
                    mesh->axes[i]->name, mesh->axes[i]->size);
    return result;
}

uint32_t mesh_coordinate(const Hpd__Mesh *mesh, size_t position, size_t axis) {
    for (size_t inner = axis + 1; inner < mesh->n_axes; inner++)
        position /= mesh->axes[inner]->size;
    return (uint32_t)(position % mesh->axes[axis]->size);
}
