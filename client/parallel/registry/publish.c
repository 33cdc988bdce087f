/* Publishes DTensors' layouts. */
#include <string.h>
#include <xxhash.h>

#include "comm/job/job.h"
#include "hp/registry.h"
#include "parallel/context.h"
#include "parallel/registry/publish.h"

enum { LAYOUTS_PER_REQUEST = 128 };

/* What this worker last published under a name, by hashes. */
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

/* NULL after an error. */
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

/* A Layout with room for its placements. */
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
    sent->stage_axis = entry->workers ? (uint32_t)(left_out + entry->stage_axis) : 0;
    sent->stages = entry->workers;
}

static uint64_t hash_contents(const registry_item *entry) {
    const tensor *value = entry->value;
    const uint64_t facts[] = {(uintptr_t)entry->layout, value->dtype, entry->workers};
    return XXH3_64bits_withSeed(value->shape.sizes, (size_t)value->shape.rank * sizeof(int64_t),
                                XXH3_64bits(facts, sizeof facts));
}

/* Those that have changed, in one request. */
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

bool registry_publish(hp_ctx *c, const registry_item *entries, size_t count) {
    const job *joined = job_of(c);
    for (size_t first = 0; joined && joined->control && first < count; first += LAYOUTS_PER_REQUEST)
        publish_batch(c, entries + first,
                      (size_t)min_i64(LAYOUTS_PER_REQUEST, (int64_t)(count - first)));
    return ctx_ok(c);
}

hp_status hp_registry_publish(hp_ctx *c, const char *name, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    if (found && (!found->layout || !text_is_name(name)))
        ctx_set_error(
            c, HP_ERROR_ARGUMENT,
            "the registry takes a DTensor, and a name of 1 to %d bytes of printable UTF-8",
            NAME_SIZE - 1);
    else if (found && !found->layout->mesh->whole->is_imagined)
        registry_publish(c,
                         &(registry_item){.name = phrase_format("%s", name),
                                          .value = found,
                                          .layout = found->layout},
                         1);
    return hp_check(c);
}
