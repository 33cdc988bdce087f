/* Looks up tensors' layouts in hpd's registry, and which ranks hold a slice. */
#include <string.h>

#include "comm/job/job.h"
#include "hp/registry.h"
#include "runtime/sized.h"
#include "tensor/layout.h"

/* Returns hpd's answer, for wire_free, or NULL after an error. The answer has no layout if the name
 * is unknown. */
static Hpd__Reply *look_up(hp_ctx *c, const char *name) {
    const job *joined = ctx_require(c, name, "the name") ? job_of(c) : NULL;
    if (joined && !joined->control)
        ctx_set_error(c, HP_ERROR_STATE, "a job without a daemon has no registry");
    Hpd__Lookup question = HPD__LOOKUP__INIT;
    question.name = (char *)name;
    Hpd__Reply *answer =
        ctx_ok(c) ? job_call(c, WIRE_REQUEST(LOOKUP, lookup, &question), HPD__REPLY__BODY_FOUND)
                  : NULL;
    const Hpd__Found *found = answer ? answer->found : NULL;
    failure why = {"it lacks its mesh"};
    if (!found || !found->layout ||
        (found->mesh && mesh_check(found->mesh, (uint32_t)found->mesh->n_ranks, &why) &&
         layout_check(found->layout, found->mesh, &why)))
        return answer;
    ctx_set_error(c, HP_ERROR_JOB, "hpd's entry for %s makes no sense: %s", name, why.text);
    wire_free(answer);
    return NULL;
}

/* Finds a mesh by its name in the registry. A sub-mesh has its axes in its name, as in
 * "main[tp]". */
static hp_mesh *find_mesh(hp_ctx *c, const char *name) {
    int length = (int)strcspn(name, "[");
    hp_mesh *whole = hp_job_mesh(c, phrase_format("%.*s", length, name).text, NULL);
    if (!name[length])
        return whole;
    const char *axes = name + length + 1;
    return hp_mesh_select(c, whole, phrase_format("%.*s", (int)strcspn(axes, "]"), axes).text);
}

hp_status hp_registry_find(hp_ctx *c, const char *name, hp_registry_entry *entry) {
    Hpd__Reply *answer = ctx_require(c, entry, "the entry to fill") ? look_up(c, name) : NULL;
    const Hpd__Layout *found = answer ? answer->found->layout : NULL;
    hp_mesh *mesh = found ? find_mesh(c, found->mesh) : NULL;
    hp_registry_entry result = {0};
    if (mesh && (size_t)mesh->axis_count <= found->n_placements) {
        placement placements[MESH_MAX_AXES] = {0};
        for (int axis = 0; axis < mesh->axis_count; axis++)
            placements[axis] = placement_from_wire(
                found->placements[found->n_placements - (size_t)(mesh->axis_count - axis)]);
        result = (hp_registry_entry){.version = (int64_t)found->version,
                                     .dtype = found->dtype,
                                     .rank = (int64_t)found->n_shape,
                                     .layout = layout_find(c, mesh, placements)};
        for (size_t dimension = 0; dimension < found->n_shape; dimension++)
            result.shape[dimension] = found->shape[dimension];
    }
    if (ctx_ok(c))
        SIZED_WRITE(c, entry, &result, "hp_registry_entry");
    wire_free(answer);
    return hp_check(c);
}

static bool check_slice(hp_ctx *c, const char *name, const Hpd__Layout *layout,
                        const int64_t *starts, const int64_t *stops, int64_t rank) {
    if (!layout)
        return REJECT(c, "the registry has nothing named %s", name);
    bool fits = rank == (int64_t)layout->n_shape && (rank == 0 || (starts && stops));
    for (int64_t dimension = 0; fits && dimension < rank; dimension++)
        fits = starts[dimension] >= 0 && starts[dimension] <= stops[dimension] &&
               stops[dimension] <= layout->shape[dimension];
    return fits || REJECT(c, "the slice does not lie inside %s, which is %s", name,
                          phrase_shape(layout->shape, layout->n_shape).text);
}

int64_t hp_registry_holders(hp_ctx *c, const char *name, const int64_t *starts,
                            const int64_t *stops, int64_t rank, int64_t *holders,
                            int64_t capacity) {
    Hpd__Reply *answer = ctx_require(c, holders, "the list to fill") ? look_up(c, name) : NULL;
    bool holds[WIRE_MAX_WORLD_SIZE] = {0};
    if (answer && check_slice(c, name, answer->found->layout, starts, stops, rank)) {
        const Hpd__Mesh *mesh = answer->found->mesh;
        for (size_t position = 0; position < mesh->n_ranks; position++) {
            bool meets = layout_is_held_at(answer->found->layout, mesh, position);
            for (int dimension = 0; meets && dimension < rank; dimension++)
                meets =
                    stripe_meets(layout_stripe(answer->found->layout, mesh, position, dimension),
                                 starts[dimension], stops[dimension]);
            holds[mesh->ranks[position] % WIRE_MAX_WORLD_SIZE] = meets;
        }
    }
    wire_free(answer);
    int64_t count = 0;
    for (int64_t holder = 0; ctx_ok(c) && holder < c->comm->job->world_size; holder++) {
        if (holds[holder] && count < capacity)
            holders[count] = holder;
        count += holds[holder];
    }
    return count;
}
