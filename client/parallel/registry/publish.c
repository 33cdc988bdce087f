/* Publishes DTensors' layouts in hpd's registry, in batches, and only when they have changed. */
#include "parallel/registry/publish.h"

#include <string.h>
#include <xxhash.h>

#include "comm/job/job.h"
#include "comm/job/mesh_select.h"
#include "common/layout/axis_role.h"
#include "hp/registry.h"
#include "parallel/context.h"

enum { LAYOUTS_PER_REQUEST = 128 };

/* A tensor to be published. */
typedef struct registry_item {
    phrase name;
    const tensor *value; /* for its dtype and shape */
    const hp_layout *layout;
    int stage_axis;   /* the pipeline axis of the layout's mesh */
    uint64_t holders; /* the ranks along that axis that hold the tensor, as bits; 0 for all */
} registry_item;

/* What this worker last published under a name. The name and the contents are hashes. */
typedef struct publication {
    uint64_t name;
    uint64_t contents;
    uint64_t version;
} publication;

typedef struct publications {
    object base;
    publication *items;
    size_t count;
    size_t capacity;
} publications;

static void finalize(hp_ctx *c, void *self) {
    memory_free(c, ((publications *)self)->items);
    c->parallel->publications = NULL;
}

/* Finds the record for a name, or adds an empty one. NULL after an error. */
static publication *find_publication(hp_ctx *c, const char *name) {
    if (!c->parallel->publications)
        c->parallel->publications = object_own(c, object_create(c, sizeof(publications), finalize));
    publications *all = c->parallel->publications;
    uint64_t hash = XXH3_64bits(name, strlen(name));
    for (size_t i = 0; all && i < all->count; i++)
        if (all->items[i].name == hash)
            return &all->items[i];
    publication *items =
        all ? memory_make_room(c, all->items, all->count, &all->capacity, sizeof *items) : NULL;
    if (!items)
        return NULL;
    all->items = items;
    items[all->count] = (publication){.name = hash};
    return &items[all->count++];
}

/* The protocol's Layout, with storage for its placements. */
typedef struct wire_layout {
    Hpd__Layout layout;
    Hpd__Placement placements[MESH_MAX_AXES];
    Hpd__Placement *pointers[MESH_MAX_AXES];
} wire_layout;

static void describe(hp_ctx *c, wire_layout *out, const registry_item *entry, uint64_t version) {
    hp_mesh *mesh = entry->layout->mesh;
    int left_out = mesh_register(c, mesh);
    Hpd__Layout *sent = &out->layout;
    hpd__layout__init(sent);
    for (int axis = 0; axis < left_out + mesh->axis_count; axis++) {
        out->placements[axis] = placement_to_wire(
            axis < left_out ? (placement){0} : entry->layout->placements[axis - left_out]);
        out->pointers[sent->n_placements++] = &out->placements[axis];
    }
    sent->name = (char *)entry->name.text;
    sent->n_shape = (size_t)entry->value->shape.rank;
    sent->shape = (int64_t *)entry->value->shape.sizes;
    sent->dtype = (Hpd__Dtype)entry->value->dtype;
    sent->mesh = mesh->name.text;
    sent->placements = out->pointers;
    sent->version = version;
    sent->stage_axis = entry->holders ? (uint32_t)(left_out + entry->stage_axis) : 0;
    sent->stages = entry->holders;
}

static uint64_t hash_contents(const registry_item *entry) {
    const tensor *value = entry->value;
    const uint64_t facts[] = {(uintptr_t)entry->layout, value->dtype, entry->holders};
    return XXH3_64bits_withSeed(value->shape.sizes, (size_t)value->shape.rank * sizeof(int64_t),
                                XXH3_64bits(facts, sizeof facts));
}

/* Publishes, in one request, those of the entries that have changed. */
static void publish_batch(hp_ctx *c, const registry_item *entries, size_t count) {
    wire_layout layouts[LAYOUTS_PER_REQUEST];
    Hpd__Layout *pointers[LAYOUTS_PER_REQUEST];
    Hpd__Layouts batch = HPD__LAYOUTS__INIT;
    batch.layouts = pointers;
    for (size_t i = 0; i < count && ctx_ok(c); i++) {
        publication *last = find_publication(c, entries[i].name.text);
        if (!last || last->contents == hash_contents(&entries[i]))
            continue;
        last->contents = hash_contents(&entries[i]);
        describe(c, &layouts[i], &entries[i], ++last->version);
        pointers[batch.n_layouts++] = &layouts[i].layout;
    }
    if (batch.n_layouts > 0)
        job_tell(c, WIRE_REQUEST(LAYOUTS, layouts, &batch));
}

static bool publish_all(hp_ctx *c, const registry_item *entries, size_t count) {
    const job *joined = job_of(c);
    for (size_t first = 0; joined && joined->control && first < count; first += LAYOUTS_PER_REQUEST)
        publish_batch(c, entries + first,
                      (size_t)min_i64(LAYOUTS_PER_REQUEST, (int64_t)(count - first)));
    return ctx_ok(c);
}

hp_status hp_registry_publish(hp_ctx *c, const char *name, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    if (!found)
        return hp_check(c);
    if (!found->layout || !text_is_name(name)) {
        ctx_set_error(
            c, HP_ERROR_ARGUMENT,
            "the registry takes a DTensor, and a name of 1 to %d bytes of printable UTF-8",
            NAME_SIZE - 1);
        return c->status;
    }
    registry_item entry = {
        .name = phrase_format("%s", name), .value = found, .layout = found->layout};
    if (!found->layout->mesh->whole->is_imagined)
        publish_all(c, &entry, 1);
    return hp_check(c);
}

/* The one mesh on which all of a model is described. Axes shard a dimension in their mesh's order,
 * so tp has to come before ZeRO's axis. */
static hp_mesh *choose_mesh(hp_ctx *c, const parallel_plan *plan) {
    if (!plan->sharding_axes || plan->tensor_axes < plan->sharding_axes)
        return plan->mesh;
    return parallel_select_mesh(c, plan, mesh_all_axes(plan->mesh) & ~plan->sharding_axes,
                                plan->sharding_axes);
}

static int find_axis(hp_ctx *c, const hp_mesh *mesh, const char *name) {
    return mesh_find_axis(c, mesh, name, strlen(name));
}

static registry_item describe_parameter(hp_ctx *c, hp_mesh *mesh, const char *prefix,
                                        const tensor *value) {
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
        buffers ? memory_array(c, (size_t)plan->parameter_count + buffers->count, sizeof *entries)
                : NULL;
    if (!entries)
        return false;
    size_t count = 0;
    for (int64_t i = 0; i < plan->parameter_count; i++) {
        registry_item *added = &entries[count++];
        *added = describe_parameter(c, mesh, prefix, plan->parameters[i]->value);
        if (!plan->pipeline)
            continue;
        added->stage_axis = find_axis(c, mesh, axis_role_name(AXIS_PIPELINE));
        added->holders = plan_parameter_holders(plan->parameters[i]);
    }
    for (size_t i = 0; i < buffers->count; i++)
        entries[count++] = describe_parameter(c, mesh, prefix, buffers->items[i].value);
    publish_all(c, entries, count);
    memory_free(c, entries);
    return ctx_ok(c);
}
