/* Describes a planned model to hpd, on one mesh of all its axes. */
#include <string.h>

#include "parallel/pipeline/pipeline.h"
#include "parallel/registry/publish.h"

/* Axes cut a dimension in their mesh's order, and tp has to come before the sharding axis. */
static hp_mesh *choose_mesh(hp_ctx *c, const parallel_plan *plan) {
    if (!plan->sharding_axes || plan->tensor_axes < plan->sharding_axes)
        return plan->mesh;
    return parallel_select(c, plan, mesh_all_axes(plan->mesh) & ~plan->sharding_axes,
                           plan->sharding_axes);
}

static int find_axis(hp_ctx *c, const hp_mesh *mesh, const char *name) {
    return mesh_find_axis(c, mesh, name, strlen(name));
}

static registry_item describe(hp_ctx *c, hp_mesh *mesh, const char *prefix, const tensor *value) {
    placement along[MESH_MAX_AXES] = {0};
    for (int axis = 0; value->layout && axis < value->layout->mesh->axis_count; axis++)
        along[find_axis(c, mesh, value->layout->mesh->names[axis])] =
            value->layout->placements[axis];
    return (registry_item){.name = phrase_format("%s%s", prefix, value->parameter_path->text),
                           .value = value,
                           .layout = layout_find(c, mesh, along)};
}

bool registry_publish_model(hp_ctx *c, const char *prefix, const parallel_plan *plan,
                            hp_module *model) {
    hp_mesh *mesh = choose_mesh(c, plan);
    const parameter_list *buffers = module_list(c, model, ROLE_BUFFER);
    registry_item *entries =
        buffers ? memory_array(c, (size_t)plan->count + buffers->count, sizeof *entries) : NULL;
    if (!entries)
        return false;
    size_t count = 0;
    for (int64_t i = 0; i < plan->count; i++) {
        registry_item *added = &entries[count++];
        *added = describe(c, mesh, prefix, plan->holdings[i]->value);
        if (!plan->pipeline)
            continue;
        added->stage_axis = find_axis(c, mesh, "pp");
        added->workers = pipeline_workers_of(plan->pipeline, plan->holdings[i]->stages);
    }
    for (size_t i = 0; i < buffers->count; i++)
        entries[count++] = describe(c, mesh, prefix, buffers->items[i].value);
    registry_publish(c, entries, count);
    memory_free(c, entries);
    return ctx_ok(c);
}
