/* Gives a worker room for the parameters of its new place. Their values are the caller's to find.
 */
#include "parallel/refit.h"

#include "parallel/distribute.h"
#include "parallel/pipeline.h"
#include "parallel/shards.h"

replica_part refit_part_at(const parallel *plan, const mesh_spot *on_whole) {
    mesh_spot seen = mesh_project(plan->mesh, on_whole);
    axis_set over = parallel_replica_axes(plan);
    return (replica_part){.number = mesh_spot_member(&seen, over),
                          .count = mesh_spot_count(&seen, over)};
}

bool refit_is_held_at(const holding *held, const mesh_spot *on_whole) {
    const parallel *plan = held->plan;
    if (!plan->pipeline)
        return true;
    mesh_spot seen = mesh_project(plan->mesh, on_whole);
    uint64_t holders = pipeline_workers_of(plan->pipeline, held->stages);
    return (holders >> mesh_spot_member(&seen, plan->pipe) & 1) != 0;
}

/* As the model's code sees the parameter, which is how ZeRO takes it. */
static void make_room(hp_ctx *c, const holding *held, const mesh_spot *own) {
    tensor *value = held->value;
    value->is_elsewhere = !refit_is_held_at(held, own);
    tensor *blank = tensor_create_laid_out(c, value->dtype, &value->shape, held->working,
                                           value->is_elsewhere ? &meta_device : &cpu_device);
    if (!blank)
        return;
    const hp_layout *resting = value->layout;
    distribute_adopt(c, value, blank);
    object_release(c, blank);
    value->storage->is_blank = true;
    if (held->plan->shards)
        shards_cut_again(c, held->plan->shards, held->number, resting);
}

bool refit_parameters(hp_ctx *c, parallel *plan, const Hpd__Mesh *fitted, bool *has_moved) {
    mesh_spot own = mesh_own_spot(plan->mesh);
    replica_part before = refit_part_at(plan, &own);
    if (!mesh_refit(c, plan->mesh->whole, fitted))
        return false;
    /* What redistributions cost, and so which of them ops choose, depends on the sizes. */
    object_disown(c, c->autograd->solutions);
    c->autograd->solutions = NULL;

    own = mesh_own_spot(plan->mesh);
    replica_part after = refit_part_at(plan, &own);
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

bool refit_groups(hp_ctx *c, parallel *plan) {
    if (plan->pipeline)
        pipeline_find_groups(c, plan->pipeline);
    if (plan->shards)
        shards_find_group(c, plan->shards);
    return ctx_ok(c);
}
