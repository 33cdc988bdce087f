/* Plans a redistribution so that each element travels at most once: first what can be cut off
 * locally, then the reductions on what is left, then one exchange in which each worker gets just
 * what it lacks. */
#include "tensor/dtensor/redistribute.h"

#include <string.h>

#include "tensor/dtensor/collectives.h"

typedef struct journey {
    tensor *current; /* counted; NULL after an error */
    const hp_layout *goal;
    hp_mesh *mesh;
} journey;

static const placement *placements_of(const journey *j) {
    return j->current->layout->placements;
}

static void arrive(hp_ctx *c, journey *j, tensor *next) {
    object_release(c, j->current);
    j->current = ctx_ok(c) ? next : NULL;
    if (!j->current)
        object_release(c, next);
}

static const hp_layout *layout_with(hp_ctx *c, const journey *j, int axis, placement changed) {
    placement placements[MESH_MAX_AXES];
    memcpy(placements, placements_of(j), sizeof placements);
    placements[axis] = changed;
    return layout_find(c, j->mesh, placements);
}

static tensor *create_in(hp_ctx *c, const journey *j, const hp_layout *layout) {
    return layout ? tensor_create_laid_out(c, j->current->dtype, &j->current->shape, layout,
                                           tensor_device(j->current))
                  : NULL;
}

/* Whether the axes before `axis` cut the dimension as the goal's do. */
static bool agrees_before(const journey *j, int axis, int dimension) {
    for (int earlier = 0; earlier < axis; earlier++) {
        placement now = placements_of(j)[earlier];
        placement wanted = j->goal->placements[earlier];
        if ((placement_shards(now, dimension) || placement_shards(wanted, dimension)) &&
            !placement_equal(now, wanted))
            return false;
    }
    return true;
}

/* Whether the goal's shard on this axis is a part of what the worker holds now. */
static bool can_cut(const journey *j, int axis) {
    placement wanted = j->goal->placements[axis];
    for (int later = axis + 1; later < j->mesh->axis_count; later++)
        if (placement_shards(placements_of(j)[later], wanted.dimension))
            return false;
    return placement_is_shard(wanted) && agrees_before(j, axis, wanted.dimension);
}

/* To a layout in which the worker holds nothing that it does not hold now; or else zeros. */
static void keep_part(hp_ctx *c, journey *j, const hp_layout *layout) {
    const tensor *from = j->current;
    if (!layout) {
        arrive(c, j, NULL);
        return;
    }
    tile before = tile_own(from->layout, &from->shape);
    tile after = tile_own(layout, &from->shape);
    shape kept = tile_shape(&after);
    bool is_view = overlap_count(&before, &after) == shape_count(&kept);
    int64_t skipped = 0;
    for (int dimension = 0; dimension < after.rank; dimension++) {
        const stripe *old = &before.stripes[dimension];
        const stripe *new = &after.stripes[dimension];
        is_view = is_view && (old->blocks * new->blocks == 1 || memcmp(old, new, sizeof *old) == 0);
        skipped += (new->start - old->start) * from->strides[dimension];
    }
    tensor *next = is_view ? tensor_alias(c, from) : create_in(c, j, layout);
    if (next && is_view) {
        next->layout = layout;
        next->offset += shape_count(&kept) > 0 ? skipped : 0;
    } else if (next) {
        tensor target = tensor_local(next);
        tensor source = tensor_local(from);
        if (overlap_count(&before, &after) < shape_count(&kept))
            tensor_fill(c, &target, 0);
        overlap_copy(c, &target, &after, &source, &before);
    }
    arrive(c, j, next);
}

static void cut_locally(hp_ctx *c, journey *j) {
    for (int axis = 0; j->current && axis < j->mesh->axis_count; axis++)
        if (placements_of(j)[axis].kind == HPD__PLACEMENT__KIND__REPLICATE && can_cut(j, axis))
            keep_part(c, j, layout_with(c, j, axis, j->goal->placements[axis]));
}

static bool needs_reducing(const journey *j, int axis) {
    return placement_is_partial(placements_of(j)[axis]) &&
           !placement_equal(placements_of(j)[axis], j->goal->placements[axis]);
}

static void reduce_axis(hp_ctx *c, journey *j, int axis, placement result) {
    tensor *next = create_in(c, j, layout_with(c, j, axis, result));
    if (next)
        dtensor_reduce(c, next, j->current, axis);
    arrive(c, j, next);
}

/* What can be scattered goes first, which leaves less for the all-reduces. */
static void reduce_partials(hp_ctx *c, journey *j) {
    for (int axis = 0; j->current && axis < j->mesh->axis_count; axis++) {
        if (!needs_reducing(j, axis) || !can_cut(j, axis))
            continue;
        reduce_axis(c, j, axis, j->goal->placements[axis]);
        cut_locally(c, j);
    }
    for (int axis = 0; j->current && axis < j->mesh->axis_count; axis++)
        if (needs_reducing(j, axis))
            reduce_axis(c, j, axis, (placement){0});
}

/* A shard becomes a partial sum by standing among zeros, which takes no traffic. */
static bool pads(const journey *j, int axis) {
    return placement_is_shard(placements_of(j)[axis]) &&
           placement_equal(j->goal->placements[axis], placement_partial(HP_COMM_SUM));
}

static void exchange_shards(hp_ctx *c, journey *j) {
    placement after[MESH_MAX_AXES] = {0};
    axis_set over = 0;
    bool has_padding = false;
    for (int axis = 0; axis < j->mesh->axis_count; axis++) {
        placement now = placements_of(j)[axis];
        placement wanted = j->goal->placements[axis];
        bool comes_later =
            placement_is_partial(wanted) && !placement_is_partial(now) && !pads(j, axis);
        after[axis] = comes_later ? (placement){0} : wanted;
        has_padding = has_padding || pads(j, axis);
        bool stays = placement_equal(now, wanted) && agrees_before(j, axis, now.dimension);
        if (placement_is_shard(now) && !stays && !pads(j, axis) && j->mesh->sizes[axis] > 1)
            over |= 1U << axis;
    }
    const hp_layout *layout = layout_find(c, j->mesh, after);
    if (over == 0 || !layout) {
        keep_part(c, j, layout);
        return;
    }
    tensor *next = create_in(c, j, layout);
    if (next && has_padding)
        tensor_fill(c, next, 0);
    if (next)
        dtensor_exchange(c, next, j->current, over, !(layout->shards & over));
    arrive(c, j, next);
}

/* A replicated value is already its own mean, minimum and maximum. For a sum, only the first place
 * keeps it. */
static void make_partial(hp_ctx *c, journey *j) {
    bool keeps_value = true;
    for (int axis = 0; axis < j->mesh->axis_count; axis++)
        if (!placement_is_partial(placements_of(j)[axis]) &&
            placement_equal(j->goal->placements[axis], placement_partial(HP_COMM_SUM)))
            keeps_value = keeps_value && j->mesh->coordinates[axis] == 0;
    tensor *next = keeps_value ? tensor_alias(c, j->current) : create_in(c, j, j->goal);
    if (next && keeps_value)
        next->layout = j->goal;
    else if (next)
        tensor_fill(c, next, 0);
    arrive(c, j, next);
}

tensor *redistribute(hp_ctx *c, const tensor *t, const hp_layout *to) {
    journey j = {.current = to && ctx_ok(c) ? tensor_alias(c, t) : NULL,
                 .goal = to,
                 .mesh = to ? to->mesh : NULL};
    if (!j.current || t->layout == to)
        return j.current;
    const char *op_name = c->op_name;
    j.current->is_number = false;
    if (!t->layout)
        j.current->layout = layout_replicating(c, to, mesh_all_axes(j.mesh));
    else if (t->layout->mesh != j.mesh)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a tensor on mesh %s cannot go to a layout on mesh %s",
                      t->layout->mesh->name.text, j.mesh->name.text);
    if (!ctx_ok(c))
        arrive(c, &j, NULL);
    cut_locally(c, &j);
    reduce_partials(c, &j);
    if (j.current && j.current->layout != to)
        exchange_shards(c, &j);
    if (j.current && j.current->layout != to)
        make_partial(c, &j);
    c->op_name = op_name;
    return j.current;
}

static tensor *redistribute_for(hp_ctx *c, const tensor *t, const hp_layout *to,
                                const char *cause) {
    const char *outer = c->op_name;
    c->op_name = outer ? outer : cause;
    tensor *moved = redistribute(c, t, to);
    c->op_name = outer;
    return moved;
}

tensor *redistribute_to_plain(hp_ctx *c, const tensor *t, const char *cause) {
    if (!t->layout)
        return tensor_alias(c, t);
    const hp_layout *replicated = layout_replicating(c, t->layout, mesh_all_axes(t->layout->mesh));
    tensor *whole = redistribute_for(c, t, replicated, cause);
    if (whole)
        whole->layout = NULL;
    return whole;
}

tensor *redistribute_like(hp_ctx *c, const tensor *source, const tensor *target,
                          const char *cause) {
    if (source->layout && target->layout && shape_equal(&source->shape, &target->shape))
        return redistribute_for(c, source, target->layout, cause);
    tensor *whole = redistribute_to_plain(c, source, cause);
    if (!whole || !target->layout)
        return whole;
    tensor_broadcast(whole, &target->shape);
    tensor *part = redistribute(c, whole, target->layout);
    object_release(c, whole);
    return part;
}
