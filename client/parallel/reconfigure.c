/* Gives a worker room for the parameters of its new place. Their values are the caller's to find.
 */
#include "parallel/reconfigure.h"

#include "parallel/pipeline/pipeline.h"
#include "parallel/tensor/distribute.h"
#include "parallel/zero/zero.h"

replica_part replica_part_at(const parallel_plan *plan, const mesh_location *on_whole) {
    mesh_location seen = mesh_project(plan->mesh, on_whole);
    axis_set over = parallel_replica_axes(plan);
    return (replica_part){.number = mesh_location_member(&seen, over),
                          .count = mesh_location_count(&seen, over)};
}

bool plan_parameter_is_held_at(const plan_parameter *held, const mesh_location *on_whole) {
    const parallel_plan *plan = held->plan;
    if (!plan->pipeline)
        return true;
    mesh_location seen = mesh_project(plan->mesh, on_whole);
    uint64_t holders = pipeline_workers_of(plan->pipeline, held->stages);
    return (holders >> mesh_location_member(&seen, plan->pipeline_axes) & 1) != 0;
}

/* As the model's code sees the parameter, which is how ZeRO takes it. */
static void make_room(hp_ctx *c, const plan_parameter *held, const mesh_location *own) {
    tensor *value = held->value;
    value->is_on_other_stage = !plan_parameter_is_held_at(held, own);
    tensor *blank = tensor_create_laid_out(c, value->dtype, &value->shape, held->working,
                                           value->is_on_other_stage ? &meta_device : &cpu_device);
    if (!blank)
        return;
    const hp_layout *resting = value->layout;
    distribute_adopt(c, value, blank);
    object_release(c, blank);
    value->storage->is_uninitialized = true;
    if (held->plan->shards)
        shards_cut_again(c, held->plan->shards, held->number, resting);
}

bool parallel_reconfigure(hp_ctx *c, parallel_plan *plan, const Hpd__Mesh *fitted,
                          bool *has_moved) {
    mesh_location own = mesh_own_location(plan->mesh);
    replica_part before = replica_part_at(plan, &own);
    if (!mesh_reconfigure(c, plan->mesh->whole, fitted))
        return false;
    /* What redistributions cost, and so which of them ops choose, depends on the sizes. */
    object_disown(c, c->autograd->solutions);
    c->autograd->solutions = NULL;

    own = mesh_own_location(plan->mesh);
    replica_part after = replica_part_at(plan, &own);
    *has_moved = after.number != before.number || after.count != before.count;
    plan->mesh_version = plan->mesh->whole->version;
    if (plan->pipeline)
        plan->pipeline->own = parallel_own_place(plan);
    if (plan->shards)
        shards_follow_mesh(c, plan->shards);
    for (int64_t i = 0; *has_moved && i < plan->count && ctx_ok(c); i++)
        make_room(c, plan->holdings[i], &own);
    return ctx_ok(c);
}

bool parallel_reconfigure_groups(hp_ctx *c, parallel_plan *plan) {
    if (plan->pipeline)
        pipeline_find_groups(c, plan->pipeline);
    if (plan->shards)
        shards_find_group(c, plan->shards);
    return ctx_ok(c);
}
