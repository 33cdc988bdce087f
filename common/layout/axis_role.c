/* Maps the names of mesh axes to their roles in a parallel plan. */
#include "common/layout/axis_role.h"

#include <string.h>

static const char *const NAMES[AXIS_ROLES] = {
    [AXIS_PIPELINE] = "pp",
    [AXIS_DATA] = "dp",
    [AXIS_SHARD] = "shard",
    [AXIS_TENSOR] = "tp",
};

axis_role axis_role_of(const char *axis_name) {
    for (int each = 0; each < AXIS_ROLES; each++)
        if (strcmp(NAMES[each], axis_name) == 0)
            return (axis_role)each;
    return AXIS_NO_ROLE;
}

const char *axis_role_name(axis_role wanted) {
    return NAMES[wanted];
}

Hpd__Axis *mesh_axis_with_role(const Hpd__Mesh *mesh, axis_role wanted) {
    for (size_t axis = 0; axis < mesh->n_axes; axis++)
        if (axis_role_of(mesh->axes[axis]->name) == wanted)
            return mesh->axes[axis];
    return NULL;
}
