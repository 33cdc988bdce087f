/* Sends meshes and layouts to hpd. */
#include "parallel/registry.h"

#include "comm/job.h"

#define WORLD_MESH "world"

enum { LAYOUTS_PER_REQUEST = 128 };

static bool declare_world(hp_ctx *c, int64_t size) {
    Hpd__Axis axis = HPD__AXIS__INIT;
    axis.name = "dp";
    axis.size = (uint32_t)size;
    Hpd__Mesh mesh = HPD__MESH__INIT;
    mesh.name = WORLD_MESH;
    mesh.n_axes = 1;
    mesh.axes = &(Hpd__Axis *){&axis};
    wire_free(job_call(c, WIRE_REQUEST(MESH, mesh, &mesh), HPD__REPLY__BODY_MESH));
    return ctx_ok(c);
}

static bool register_batch(hp_ctx *c, const char *prefix, const parameter *parameters,
                           size_t count) {
    Hpd__Placement replicate = HPD__PLACEMENT__INIT;
    Hpd__Placement *placements[] = {&replicate};
    phrase names[LAYOUTS_PER_REQUEST];
    Hpd__Layout layouts[LAYOUTS_PER_REQUEST];
    Hpd__Layout *pointers[LAYOUTS_PER_REQUEST];
    for (size_t i = 0; i < count; i++) {
        tensor *value = parameters[i].value;
        Hpd__Layout *layout = &layouts[i];
        hpd__layout__init(layout);
        names[i] = phrase_format("%s%s", prefix, parameters[i].site->path);
        layout->name = names[i].text;
        layout->n_shape = (size_t)value->shape.rank;
        layout->shape = value->shape.sizes;
        layout->dtype = (Hpd__Dtype)value->dtype;
        layout->mesh = WORLD_MESH;
        layout->version = 1;
        layout->n_placements = COUNT_OF(placements);
        layout->placements = placements;
        pointers[i] = layout;
    }
    Hpd__Layouts batch = HPD__LAYOUTS__INIT;
    batch.n_layouts = count;
    batch.layouts = pointers;
    return job_tell(c, WIRE_REQUEST(LAYOUTS, layouts, &batch));
}

bool registry_publish_replicated(hp_ctx *c, const char *prefix, const parameter_list *parameters) {
    const job *joined = job_of(c);
    if (!joined || !joined->control)
        return ctx_ok(c);
    bool published = declare_world(c, joined->size);
    for (size_t first = 0; published && first < parameters->count; first += LAYOUTS_PER_REQUEST)
        published = register_batch(
            c, prefix, parameters->items + first,
            (size_t)min_i64(LAYOUTS_PER_REQUEST, (int64_t)(parameters->count - first)));
    return published;
}
