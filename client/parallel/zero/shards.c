/* Shards a model's parameters for ZeRO, and groups them in the units that are unsharded together.
 */
#include "parallel/zero/shards.h"

#include <string.h>

#include "kernels/math/row_format.h"
#include "parallel/tensor/distribute.h"
#include "tensor/compact.h"
#include "tensor/copy.h"
#include "tensor/dtensor/redistribute.h"

bool sharded_parameter_has_current_copy(const sharded_parameter *self) {
    const storage *owned = self->param->value->storage;
    return self->copy && self->serial == owned->serial && self->version == owned->version;
}

hp_dtype sharded_parameter_dtype(const sharded_parameter *self) {
    return tensor_is_compact(self->param->value) ? HP_UINT8 : self->param->value->dtype;
}

/* The elements of that dtype in a part of the parameter. */
static int64_t count_sent(const sharded_parameter *self, const shape *part) {
    const tensor *value = self->param->value;
    return tensor_is_compact(value)
               ? part->sizes[0] * row_format_bytes(compact_format(value), part->sizes[1])
               : shape_count(part);
}

size_t sharded_parameter_unsharded_bytes(const sharded_parameter *self) {
    shape unsharded = plan_parameter_unsharded_shape(self->param);
    return (size_t)count_sent(self, &unsharded) * dtype_size(sharded_parameter_dtype(self));
}

void sharded_parameter_drop_copy(hp_ctx *c, sharded_parameter *self) {
    object_release(c, self->copy);
    self->copy = NULL;
    self->all_gather = NULL;
}

/* The outermost dimension that has several elements, so that each shard is contiguous. */
static int choose_dimension(const shape *of) {
    int dimension = 0;
    while (dimension + 1 < of->rank && of->sizes[dimension] == 1)
        dimension++;
    return dimension;
}

/* The mesh's last axis shards what tensor parallelism, on its first, has left to this worker. */
static const hp_layout *choose_layout(hp_ctx *c, hp_mesh *mesh, sharded_parameter *weight) {
    const shape *of = &weight->param->value->shape;
    int dimension = choose_dimension(of);
    placement along[MESH_MAX_AXES] = {0};
    if (weight->param->unsharded_layout)
        along[0] = weight->param->unsharded_layout->placements[0];
    bool is_needed_whole = parallel_keeps_unsharded(weight->param->plan) || dimension > 0;
    weight->is_replicated =
        of->rank == 0 || (tensor_is_compact(weight->param->value) && is_needed_whole);
    weight->pieces = placement_shards(along[0], dimension) ? along[0].blocks : 1;
    if (!weight->is_replicated)
        along[mesh->axis_count - 1] = placement_shard(dimension, weight->pieces);
    return layout_find(c, mesh, along);
}

static axis_set sharding_axis(const hp_layout *layout) {
    return 1U << (layout->mesh->axis_count - 1);
}

static void find_starts(const zero_shards *self, sharded_parameter *weight,
                        const hp_layout *layout) {
    for (int32_t member = 0; member < self->members; member++) {
        int32_t coordinates[MESH_MAX_AXES];
        mesh_place_of(layout->mesh, sharding_axis(layout), member, coordinates);
        tile part = tile_at(layout, &weight->param->value->shape, coordinates);
        shape local = tile_shape(&part);
        weight->starts[member + 1] =
            weight->starts[member] + count_sent(weight, &local) / weight->pieces;
    }
}

tensor *zero_local_shard(hp_ctx *c, const hp_layout *layout, const shape *of,
                         const tensor *unsharded) {
    tensor whole = *unsharded;
    whole.shape = *of;
    whole.layout = layout_replicating(c, layout, sharding_axis(layout));
    return whole.layout ? redistribute(c, &whole, layout) : NULL;
}

void zero_shards_shard_parameter(hp_ctx *c, zero_shards *self, int64_t index,
                                 const hp_layout *layout) {
    sharded_parameter *weight = &self->items[index];
    tensor *value = weight->param->value;
    find_starts(self, weight, layout);
    tensor *part = zero_local_shard(c, layout, &value->shape, value);
    weight->lies_in_copy =
        weight->is_replicated || (parallel_keeps_unsharded(self->plan) && weight->pieces == 1);
    tensor *kept = part && !weight->lies_in_copy ? tensor_clone(c, part, part->dtype) : NULL;
    if (part && ctx_ok(c))
        distribute_adopt(c, value, kept ? kept : part);
    object_release(c, kept);
    object_release(c, part);
}

void zero_shards_follow_mesh(hp_ctx *c, zero_shards *self) {
    const parallel_plan *plan = self->plan;
    self->members = mesh_count(plan->mesh, plan->sharding_axes);
    self->own = mesh_own_member(plan->mesh, plan->sharding_axes);
    for (int64_t i = 0; i < self->count; i++)
        sharded_parameter_drop_copy(c, &self->items[i]);
}

void zero_shards_find_group(hp_ctx *c, zero_shards *self) {
    self->group = mesh_peers(c, self->plan->mesh, self->plan->sharding_axes, "shards");
}

/* The length of the path of the module that owns a parameter. */
static size_t owner_length(const plan_parameter *param) {
    const char *dot = strrchr(plan_parameter_path(param), '.');
    return dot ? (size_t)(dot - plan_parameter_path(param)) : 0;
}

static bool are_in_one_unit(const plan_parameter *a, const plan_parameter *b) {
    if (a->block || b->block)
        return a->block == b->block;
    return a->stages == b->stages && owner_length(a) == owner_length(b) &&
           strncmp(plan_parameter_path(a), plan_parameter_path(b), owner_length(a)) == 0;
}

static void add_parameter(hp_ctx *c, zero_shards *self, hp_mesh *mesh, plan_parameter *param) {
    sharded_parameter *weight = &self->items[self->count++];
    weight->param = param;
    if (weight == self->items || !are_in_one_unit(weight[-1].param, param))
        self->units[self->unit_count++].is_block = param->block != NULL;
    weight->unit = self->unit_count - 1;
    self->units[weight->unit].bytes += sharded_parameter_unsharded_bytes(weight);
    weight->starts = memory_array(c, (size_t)self->members + 1, sizeof *weight->starts);
    const hp_layout *layout = choose_layout(c, mesh, weight);
    if (weight->starts && layout && distribute_check(c, param->value))
        zero_shards_shard_parameter(c, self, param->index, layout);
}

void zero_shards_init(hp_ctx *c, zero_shards *self, const parallel_plan *plan, hp_mesh *mesh) {
    self->plan = plan;
    zero_shards_follow_mesh(c, self);
    zero_shards_find_group(c, self);
    self->items = memory_array(c, (size_t)plan->parameter_count, sizeof *self->items);
    self->units = memory_array(c, (size_t)plan->parameter_count, sizeof *self->units);
    for (int64_t i = 0; i < plan->parameter_count && ctx_ok(c); i++)
        add_parameter(c, self, mesh, plan->parameters[i]);
}

void zero_shards_destroy(hp_ctx *c, zero_shards *self) {
    for (int64_t i = 0; i < self->count; i++) {
        sharded_parameter_drop_copy(c, &self->items[i]);
        memory_free(c, self->items[i].starts);
    }
    memory_free(c, self->items);
    memory_free(c, self->units);
}

bool zero_shards_is_missing(const zero_shards *self, const sharded_parameter *weight) {
    return self->units[weight->unit].urgency != NOT_WANTED &&
           !weight->param->value->is_on_other_stage && !weight->is_replicated &&
           !sharded_parameter_has_current_copy(weight);
}

size_t zero_shards_resident_bytes(const zero_shards *self, int64_t index) {
    const sharded_parameter *weight = &self->items[index];
    bool has_separate_copy = parallel_keeps_unsharded(self->plan) && !weight->lies_in_copy;
    return weight->param->value->storage->bytes +
           (has_separate_copy ? sharded_parameter_unsharded_bytes(weight) : 0);
}

size_t zero_shards_transient_bytes(const zero_shards *self) {
    size_t bytes = 0;
    for (int64_t i = 0; i < self->count; i++)
        if (self->items[i].copy && !parallel_keeps_unsharded(self->plan))
            bytes += self->items[i].copy->bytes;
    return bytes;
}
