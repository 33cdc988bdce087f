/* Cuts the parameters, and groups them in units. */
#include <string.h>

#include "parallel/tensor/distribute.h"
#include "parallel/zero/shards.h"
#include "tensor/dtensor/redistribute.h"

void shard_drop_copy(hp_ctx *c, shard *self) {
    object_release(c, self->copy);
    self->copy = NULL;
    self->arrival = NULL;
}

static void finalize(hp_ctx *c, void *object_pointer) {
    shards *self = object_pointer;
    for (int64_t i = 0; i < self->count; i++) {
        shard_drop_copy(c, &self->items[i]);
        memory_free(c, self->items[i].starts);
    }
    for (size_t i = 0; i < COUNT_OF(self->traces); i++)
        memory_free(c, self->traces[i].units);
    memory_free(c, self->items);
    memory_free(c, self->units);
    memory_free(c, self->reports);
}

/* The outermost that has several elements, so that a member's part lies together. */
static int choose_dimension(const shape *of) {
    int dimension = 0;
    while (dimension + 1 < of->rank && of->sizes[dimension] == 1)
        dimension++;
    return dimension;
}

/* The mesh's last axis shards, after any of tensor parallelism. */
static const hp_layout *choose_layout(hp_ctx *c, hp_mesh *mesh, shard *weight) {
    const shape *of = &weight->held->value->shape;
    int dimension = choose_dimension(of);
    placement along[MESH_MAX_AXES] = {0};
    if (weight->held->working)
        along[0] = weight->held->working->placements[0];
    weight->is_scalar = of->rank == 0;
    weight->pieces = placement_shards(along[0], dimension) ? along[0].blocks : 1;
    if (!weight->is_scalar)
        along[mesh->axis_count - 1] = placement_shard(dimension, weight->pieces);
    return layout_find(c, mesh, along);
}

static void measure_parts(const shards *self, shard *weight, const hp_layout *layout) {
    const hp_mesh *mesh = layout->mesh;
    for (int32_t member = 0; member < self->members; member++) {
        int32_t coordinates[MESH_MAX_AXES];
        mesh_place_of(mesh, 1U << (mesh->axis_count - 1), member, coordinates);
        tile part = tile_at(layout, &weight->held->value->shape, coordinates);
        shape local = tile_shape(&part);
        weight->starts[member + 1] = weight->starts[member] + shape_count(&local) / weight->pieces;
    }
}

tensor *shards_cut(hp_ctx *c, const hp_layout *layout, const shape *of, const tensor *gathered) {
    tensor whole = *gathered;
    whole.shape = *of;
    whole.layout = layout_replicating(c, layout, 1U << (layout->mesh->axis_count - 1));
    return whole.layout ? redistribute(c, &whole, layout) : NULL;
}

static void keep_own_part(hp_ctx *c, const shards *self, shard *weight, const hp_layout *layout) {
    tensor *value = weight->held->value;
    tensor *part = shards_cut(c, layout, &value->shape, value);
    weight->lies_in_copy =
        weight->is_scalar || (shards_stay_gathered(self->plan) && weight->pieces == 1);
    tensor *kept = part && !weight->lies_in_copy ? tensor_clone(c, part, part->dtype) : NULL;
    if (part && ctx_ok(c))
        distribute_adopt(c, value, kept ? kept : part);
    object_release(c, kept);
    object_release(c, part);
}

void shards_cut_again(hp_ctx *c, shards *self, int64_t number, const hp_layout *layout) {
    measure_parts(self, &self->items[number], layout);
    keep_own_part(c, self, &self->items[number], layout);
}

void shards_follow_mesh(hp_ctx *c, shards *self) {
    const parallel_plan *plan = self->plan;
    self->members = mesh_count(plan->mesh, plan->sharding_axes);
    self->own = mesh_own_member(plan->mesh, plan->sharding_axes);
    for (int64_t i = 0; i < self->count; i++)
        shard_drop_copy(c, &self->items[i]);
}

void shards_find_group(hp_ctx *c, shards *self) {
    self->group = mesh_peers(c, self->plan->mesh, self->plan->sharding_axes, "shards");
}

static size_t owner_length(const plan_parameter *held) {
    const char *dot = strrchr(plan_parameter_path(held), '.');
    return dot ? (size_t)(dot - plan_parameter_path(held)) : 0;
}

static bool belong_together(const plan_parameter *a, const plan_parameter *b) {
    if (a->block || b->block)
        return a->block == b->block;
    return a->stages == b->stages && owner_length(a) == owner_length(b) &&
           strncmp(plan_parameter_path(a), plan_parameter_path(b), owner_length(a)) == 0;
}

static void add_shard(hp_ctx *c, shards *self, hp_mesh *mesh, plan_parameter *held) {
    shard *weight = &self->items[self->count++];
    weight->held = held;
    if (weight == self->items || !belong_together(weight[-1].held, held))
        self->units[self->unit_count++].is_block = held->block != NULL;
    weight->unit = self->unit_count - 1;
    self->units[weight->unit].bytes += shard_whole_bytes(weight);
    weight->starts = memory_array(c, (size_t)self->members + 1, sizeof *weight->starts);
    const hp_layout *layout = choose_layout(c, mesh, weight);
    if (weight->starts && layout)
        shards_cut_again(c, self, held->number, layout);
}

shards *shards_create(hp_ctx *c, parallel_plan *plan) {
    hp_mesh *mesh = parallel_select(c, plan, plan->tensor_axes, plan->sharding_axes);
    shards *self = mesh ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->plan = plan;
    shards_follow_mesh(c, self);
    shards_find_group(c, self);
    self->last_block = NO_UNIT;
    self->items = memory_array(c, (size_t)plan->count, sizeof *self->items);
    self->units = memory_array(c, (size_t)plan->count, sizeof *self->units);
    self->reports = memory_array(c, (size_t)plan->count + 1, sizeof *self->reports);
    for (int64_t i = 0; i < plan->count && ctx_ok(c); i++)
        add_shard(c, self, mesh, plan->holdings[i]);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

size_t shards_resting_bytes(const shards *self, int64_t number) {
    const shard *weight = &self->items[number];
    bool has_own_copy = shards_stay_gathered(self->plan) && !weight->lies_in_copy;
    return weight->held->value->storage->bytes + (has_own_copy ? shard_whole_bytes(weight) : 0);
}

size_t shards_count_gathered(const shards *self) {
    size_t bytes = 0;
    for (const shard *weight = self->items; weight < self->items + self->count; weight++)
        if (weight->copy && !shards_stay_gathered(self->plan))
            bytes += weight->copy->bytes;
    return bytes;
}
