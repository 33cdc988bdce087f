/* Gives a worker storage for the parameters of its new location on the mesh. Their values are for
 * the caller to find. */
#include "parallel/reconfigure.h"

#include "parallel/pipeline/pipeline.h"
#include "parallel/tensor/distribute.h"
#include "parallel/zero/zero.h"
#include "tensor/compact.h"

replica_part replica_part_at(const parallel_plan *plan, const mesh_location *on_whole) {
    mesh_location seen = mesh_project(plan->mesh, on_whole);
    axis_set over = parallel_model_parallel_axes(plan);
    return (replica_part){.number = mesh_location_member(&seen, over),
                          .count = mesh_location_count(&seen, over)};
}

bool plan_parameter_is_held_at(const plan_parameter *param, const mesh_location *on_whole) {
    const parallel_plan *plan = param->plan;
    mesh_location seen = mesh_project(plan->mesh, on_whole);
    uint64_t holders = plan_parameter_holders(param);
    return (holders >> mesh_location_member(&seen, plan->pipeline_axes) & 1) != 0;
}

/* Allocates the parameter unsharded, and has ZeRO shard it as it did at first. */
static void reallocate(hp_ctx *c, const plan_parameter *param, const mesh_location *own,
                       const device *where) {
    tensor *value = param->value;
    value->is_on_other_stage = !plan_parameter_is_held_at(param, own);
    bool is_on_meta = value->is_on_other_stage || tensor_is_compact(value);
    tensor *empty = tensor_create_laid_out(c, value->dtype, &value->shape, param->unsharded_layout,
                                           is_on_meta ? &meta_device : where);
    if (!empty)
        return;
    const hp_layout *sharded_layout = value->layout;
    distribute_adopt(c, value, empty);
    object_release(c, empty);
    value->storage->is_uninitialized = true;
    if (param->plan->zero)
        zero_shards_shard_parameter(c, &param->plan->zero->shards, param->index, sharded_layout);
    if (tensor_is_compact(value))
        value->storage->compact.destination = where;
}

bool parallel_reconfigure(hp_ctx *c, parallel_plan *plan, const Hpd__Mesh *fitted,
                          bool *has_moved) {
    mesh_location own = mesh_own_location(plan->mesh);
    replica_part before = replica_part_at(plan, &own);
    if (!mesh_reconfigure(c, plan->mesh->whole, fitted))
        return false;
    /* The sharding rules' cached choices depend on the sizes of the mesh's axes. */
    object_disown(c, c->autograd->solutions);
    c->autograd->solutions = NULL;

    own = mesh_own_location(plan->mesh);
    replica_part after = replica_part_at(plan, &own);
    *has_moved = after.number != before.number || after.count != before.count;
    plan->mesh_version = plan->mesh->whole->version;
    if (plan->pipeline)
        plan->pipeline->rank = parallel_pipeline_rank(plan);
    if (plan->zero)
        zero_shards_follow_mesh(c, &plan->zero->shards);
    const device *where = parallel_device(c, plan);
    for (int64_t i = 0; *has_moved && i < plan->parameter_count && ctx_ok(c); i++)
        reallocate(c, plan->parameters[i], &own, where);
    return ctx_ok(c);
}

bool parallel_reconfigure_groups(hp_ctx *c, parallel_plan *plan) {
    if (plan->pipeline)
        pipeline_find_groups(c, plan->pipeline);
    if (plan->zero)
        zero_shards_find_group(c, &plan->zero->shards);
    return ctx_ok(c);
}
