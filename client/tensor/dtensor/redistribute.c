/* Plans a DTensor's redistribution so that each element travels at most once. It first shards
 * locally what it can, then reduces the partials (reduce-scatter or all-reduce), and ends with one
 * all-gather or all-to-all in which each worker gets just what it lacks. */
#include "tensor/dtensor/redistribute.h"

#include <string.h>

#include "tensor/compact.h"
#include "tensor/dtensor/collectives.h"

typedef struct redistribution {
    tensor *current; /* the tensor so far; holds a reference, or is NULL after an error */
    const hp_layout *goal;
    hp_mesh *mesh;
} redistribution;

static const placement *placements_of(const redistribution *self) {
    return self->current->layout->placements;
}

/* Takes over `next` as the tensor so far. */
static void advance(hp_ctx *c, redistribution *self, tensor *next) {
    object_release(c, self->current);
    self->current = ctx_ok(c) ? next : NULL;
    if (!self->current)
        object_release(c, next);
}

static const hp_layout *layout_with(hp_ctx *c, const redistribution *self, int axis,
                                    placement changed) {
    placement placements[MESH_MAX_AXES];
    memcpy(placements, placements_of(self), sizeof placements);
    placements[axis] = changed;
    return layout_find(c, self->mesh, placements);
}

static tensor *create_in(hp_ctx *c, const redistribution *self, const hp_layout *layout) {
    return layout ? tensor_create_laid_out(c, self->current->dtype, &self->current->shape, layout,
                                           tensor_device(self->current))
                  : NULL;
}

/* Whether the axes before `axis` shard the dimension as the goal's do. */
static bool agrees_before(const redistribution *self, int axis, int dimension) {
    for (int earlier = 0; earlier < axis; earlier++) {
        placement now = placements_of(self)[earlier];
        placement wanted = self->goal->placements[earlier];
        if ((placement_shards(now, dimension) || placement_shards(wanted, dimension)) &&
            !placement_equal(now, wanted))
            return false;
    }
    return true;
}

/* Whether the goal's shard on this axis is a part of what the worker holds now. */
static bool can_shard_locally(const redistribution *self, int axis) {
    placement wanted = self->goal->placements[axis];
    for (int later = axis + 1; later < self->mesh->axis_count; later++)
        if (placement_shards(placements_of(self)[later], wanted.dimension))
            return false;
    return placement_is_shard(wanted) && agrees_before(self, axis, wanted.dimension);
}

/* Moves to a layout without communication. Elements that the worker does not hold now become
 * zeros. */
static void keep_part(hp_ctx *c, redistribution *self, const hp_layout *layout) {
    const tensor *from = self->current;
    if (!layout) {
        advance(c, self, NULL);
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
    tensor *next = is_view ? tensor_alias(c, from) : create_in(c, self, layout);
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
    advance(c, self, next);
}

static void shard_locally(hp_ctx *c, redistribution *self) {
    for (int axis = 0; self->current && axis < self->mesh->axis_count; axis++)
        if (placements_of(self)[axis].kind == HPD__PLACEMENT__KIND__REPLICATE &&
            can_shard_locally(self, axis))
            keep_part(c, self, layout_with(c, self, axis, self->goal->placements[axis]));
}

static bool needs_reducing(const redistribution *self, int axis) {
    return placement_is_partial(placements_of(self)[axis]) &&
           !placement_equal(placements_of(self)[axis], self->goal->placements[axis]);
}

static void reduce_axis(hp_ctx *c, redistribution *self, int axis, placement result) {
    tensor *next = create_in(c, self, layout_with(c, self, axis, result));
    if (next)
        dtensor_reduce(c, next, self->current, axis);
    advance(c, self, next);
}

/* Reduce-scatters go first, which leaves less for the all-reduces. */
static void reduce_partials(hp_ctx *c, redistribution *self) {
    for (int axis = 0; self->current && axis < self->mesh->axis_count; axis++) {
        if (!needs_reducing(self, axis) || !can_shard_locally(self, axis))
            continue;
        reduce_axis(c, self, axis, self->goal->placements[axis]);
        shard_locally(c, self);
    }
    for (int axis = 0; self->current && axis < self->mesh->axis_count; axis++)
        if (needs_reducing(self, axis))
            reduce_axis(c, self, axis, (placement){0});
}

/* Whether the axis goes from a shard to a partial sum, which only takes padding with zeros. */
static bool pads(const redistribution *self, int axis) {
    return placement_is_shard(placements_of(self)[axis]) &&
           placement_equal(self->goal->placements[axis], placement_partial(HP_COMM_SUM));
}

static void exchange_shards(hp_ctx *c, redistribution *self) {
    placement after[MESH_MAX_AXES] = {0};
    axis_set over = 0;
    bool has_padding = false;
    for (int axis = 0; axis < self->mesh->axis_count; axis++) {
        placement now = placements_of(self)[axis];
        placement wanted = self->goal->placements[axis];
        bool comes_later =
            placement_is_partial(wanted) && !placement_is_partial(now) && !pads(self, axis);
        after[axis] = comes_later ? (placement){0} : wanted;
        has_padding = has_padding || pads(self, axis);
        bool stays = placement_equal(now, wanted) && agrees_before(self, axis, now.dimension);
        if (placement_is_shard(now) && !stays && !pads(self, axis) && self->mesh->sizes[axis] > 1)
            over |= 1U << axis;
    }
    const hp_layout *layout = layout_find(c, self->mesh, after);
    if (over == 0 || !layout) {
        keep_part(c, self, layout);
        return;
    }
    tensor *next = create_in(c, self, layout);
    if (next && has_padding)
        tensor_fill(c, next, 0);
    if (next)
        dtensor_exchange(c, next, self->current, over, !(layout->shards & over));
    advance(c, self, next);
}

/* Turns replicated axes partial. A replicated value is already its own mean, minimum and maximum.
 * For a sum, only the axis's first worker keeps it. */
static void make_partial(hp_ctx *c, redistribution *self) {
    bool keeps_value = true;
    for (int axis = 0; axis < self->mesh->axis_count; axis++)
        if (!placement_is_partial(placements_of(self)[axis]) &&
            placement_equal(self->goal->placements[axis], placement_partial(HP_COMM_SUM)))
            keeps_value = keeps_value && self->mesh->coordinates[axis] == 0;
    tensor *next = keeps_value ? tensor_alias(c, self->current) : create_in(c, self, self->goal);
    if (next && keeps_value)
        next->layout = self->goal;
    else if (next)
        tensor_fill(c, next, 0);
    advance(c, self, next);
}

tensor *redistribute(hp_ctx *c, const tensor *t, const hp_layout *to) {
    if (!to || !ctx_ok(c))
        return NULL;
    bool widens = t->layout != to && compact_format(t) != GEMM_NATIVE;
    redistribution self = {.current =
                               widens ? compact_widen(c, t, tensor_device(t)) : tensor_alias(c, t),
                           .goal = to,
                           .mesh = to->mesh};
    if (!self.current || t->layout == to)
        return self.current;
    const char *op_name = c->op_name;
    self.current->is_number = false;
    if (!t->layout)
        self.current->layout = layout_replicating(c, to, mesh_all_axes(self.mesh));
    else if (t->layout->mesh != self.mesh)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a tensor on mesh %s cannot go to a layout on mesh %s",
                      t->layout->mesh->name.text, self.mesh->name.text);
    if (!ctx_ok(c))
        advance(c, &self, NULL);
    shard_locally(c, &self);
    reduce_partials(c, &self);
    if (self.current && self.current->layout != to)
        exchange_shards(c, &self);
    if (self.current && self.current->layout != to)
        make_partial(c, &self);
    c->op_name = op_name;
    return self.current;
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
