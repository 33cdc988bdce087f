/* Lists layouts, and puts tensors in them. */
#include "mesh/mesh.h"

enum { MOST_PLACEMENTS = 16 };

hp_tensor counting(const int64_t *sizes, int64_t rank) {
    int64_t count = hp_tensor_count(c, hp_tensor_empty(c, "meta", HP_FLOAT32, sizes, rank));
    return hp_reshape(c, hp_cast(c, hp_arange(c, 0, count), HP_FLOAT32), sizes, rank);
}

/* One place's partial of a value. For a sum or mean the places' factors add up exactly, and for a
 * minimum or maximum the last place has the value. */
static hp_tensor one_partial(hp_tensor value, int op, int64_t place, int64_t places) {
    if (op == HP_COMM_SUM && places == 1)
        return value;
    if (op == HP_COMM_SUM)
        return hp_mul(c, value, hp_integer(c, place == 0 ? 2 : -(place == 1)));
    if (op == HP_COMM_MEAN)
        return hp_mul(c, value, hp_integer(c, place % 2 * 2));
    return hp_add(c, value, hp_integer(c, (places - 1 - place) * (op == HP_COMM_MIN ? 1 : -1)));
}

hp_tensor spread(hp_tensor whole, const hp_layout *wanted) {
    const shape *sizes = &tensor_of(c, whole)->shape;
    hp_tensor part =
        local_of(hp_dtensor_distribute(c, hp_detach(c, whole), layout_of_gradient(c, wanted)));
    for (int axis = 0; axis < wanted->mesh->axis_count; axis++)
        if (placement_is_partial(wanted->placements[axis]))
            part = one_partial(part, wanted->placements[axis].op, wanted->mesh->coordinates[axis],
                               wanted->mesh->sizes[axis]);
    return hp_dtensor_from_local(c, part, wanted, sizes->sizes, sizes->rank);
}

static bool can_be_partial(hp_tensor whole) {
    hp_dtype dtype = hp_tensor_dtype(c, whole);
    return (dtype == HP_FLOAT32 || dtype == HP_FLOAT64 || dtype == HP_INT64) &&
           isfinite(hp_tensor_item(c, total(hp_mul(c, whole, hp_integer(c, 4)))));
}

static int list_placements(hp_tensor whole, int axis, placement *out) {
    int count = 0;
    out[count++] = (placement){0};
    for (int dimension = 0; dimension < hp_tensor_rank(c, whole); dimension++) {
        int64_t size = hp_tensor_size(c, whole, dimension);
        out[count++] = placement_shard(dimension, 1);
        if (size > 2 && size % 2 == 0)
            out[count++] = placement_shard(dimension, 2);
    }
    if (!can_be_partial(whole))
        return count;
    out[count++] = placement_partial(HP_COMM_SUM);
    out[count++] = placement_partial(HP_COMM_MIN);
    out[count++] = placement_partial(HP_COMM_MAX);
    if (mesh->sizes[axis] % 2 == 0 && hp_tensor_dtype(c, whole) != HP_INT64)
        out[count++] = placement_partial(HP_COMM_MEAN);
    return count;
}

layout_list layouts_for(hp_tensor whole) {
    placement outer[MOST_PLACEMENTS];
    placement inner[MOST_PLACEMENTS] = {0};
    int outer_count = list_placements(whole, 0, outer);
    int inner_count = mesh->axis_count > 1 ? list_placements(whole, 1, inner) : 1;
    layout_list all = {0};
    for (int i = 0; i < outer_count * inner_count; i++) {
        placement pair[MESH_MAX_AXES] = {outer[i / inner_count], inner[i % inner_count]};
        if (placements_check(pair, mesh->axis_count, NULL))
            all.items[all.count++] = layout_find(c, mesh, pair);
    }
    return all;
}
