/* Selects sub-meshes and flattens axes, as slicing a DeviceMesh does in PyTorch, and tells hpd of
 * them. */
#include "comm/job/mesh_select.h"

#include <string.h>

#include "comm/job/job.h"

typedef struct axis_selection {
    const hp_mesh *from;
    const char *next; /* the rest of the text */
    axis_set used;
    int count;
    mesh_axis axes[MESH_MAX_AXES];
} axis_selection;

static bool take_part(hp_ctx *c, axis_selection *s, mesh_axis *into) {
    size_t length = mesh_name_length(s->next);
    int axis = mesh_find_axis(c, s->from, s->next, length);
    if (axis < 0 || ((s->used >> axis & 1) &&
                     !REJECT(c, "the axis %s is selected twice", s->from->names[axis])))
        return false;
    s->used |= 1U << axis;
    s->next += length;
    for (int part = 0; part < s->from->axes[axis].part_count; part++)
        into->parts[into->part_count++] = s->from->axes[axis].parts[part];
    return true;
}

/* Parses one axis of the selection, as in "tp" or "data=dp*shard". */
static bool take_axis(hp_ctx *c, axis_selection *s) {
    mesh_axis added = {0};
    size_t length = mesh_name_length(s->next);
    if (length == 0 || length >= AXIS_NAME_SIZE)
        return REJECT(c, "an axis's name is 1 to %d letters, digits and underscores, not \"%s\"",
                      AXIS_NAME_SIZE - 1, s->next);
    memcpy(added.name, s->next, length);
    bool is_flattened = s->next[length] == '=';
    s->next += is_flattened ? length + 1 : 0;
    while (take_part(c, s, &added) && is_flattened && *s->next == '*')
        s->next++;
    for (int earlier = 0; earlier < s->count; earlier++)
        if (strcmp(s->axes[earlier].name, added.name) == 0)
            return REJECT(c, "two axes would be named %s", added.name);
    if (ctx_ok(c))
        s->axes[s->count++] = added;
    return ctx_ok(c);
}

static phrase describe(const axis_selection *s) {
    const hp_mesh *whole = s->from->whole;
    phrase name = phrase_format("%.64s[", whole->name.text);
    for (const mesh_axis *axis = s->axes; axis < s->axes + s->count; axis++) {
        bool is_plain =
            axis->part_count == 1 && strcmp(axis->name, whole->names[axis->parts[0]]) == 0;
        text_append(name.text, sizeof name.text, "%s%s", axis > s->axes ? "," : "", axis->name);
        for (int part = 0; !is_plain && part < axis->part_count; part++)
            text_append(name.text, sizeof name.text, "%c%s", part == 0 ? '=' : '*',
                        whole->names[axis->parts[part]]);
    }
    text_append(name.text, sizeof name.text, "]");
    return name;
}

static hp_mesh *find_or_add(hp_ctx *c, const axis_selection *s) {
    hp_mesh *whole = s->from->whole;
    for (hp_mesh *known = c->comm->meshes; known; known = known->next)
        if (known->whole == whole && known->axis_count == s->count &&
            memcmp(known->axes, s->axes, (size_t)s->count * sizeof *s->axes) == 0)
            return known;
    hp_mesh *self = mesh_add(c, whole, describe(s));
    if (!self)
        return NULL;
    self->axis_count = s->count;
    memcpy(self->axes, s->axes, (size_t)s->count * sizeof *s->axes);
    mesh_location on_whole = mesh_own_location(self);
    mesh_move_to(self, mesh_project(self, &on_whole));
    return self;
}

hp_mesh *hp_mesh_select(hp_ctx *c, hp_mesh *mesh, const char *axes) {
    if (!ctx_require(c, mesh, "the mesh") || !ctx_require(c, axes, "the list of axes"))
        return NULL;
    axis_selection s = {.from = mesh, .next = axes};
    while (take_axis(c, &s) && *s.next == ',')
        s.next += 1 + strspn(s.next + 1, " ");
    if (*s.next)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot select \"%s\"; write axes as in \"dp,tp\" or \"data=dp*shard\"",
                      axes);
    return ctx_ok(c) ? find_or_add(c, &s) : NULL;
}

/* Writes to `all` the axes that a sub-mesh leaves out, and then its own. */
static void add_other_axes(const hp_mesh *self, hp_mesh *all) {
    const hp_mesh *whole = self->whole;
    axis_set used = 0;
    for (int axis = 0; axis < self->axis_count; axis++)
        for (int part = 0; part < self->axes[axis].part_count; part++)
            used |= 1U << self->axes[axis].parts[part];
    *all = (hp_mesh){.whole = self->whole};
    for (int axis = 0; axis < whole->axis_count + self->axis_count; axis++) {
        bool is_own = axis >= whole->axis_count;
        const hp_mesh *source = is_own ? self : whole;
        int number = is_own ? axis - whole->axis_count : axis;
        if (!is_own && (used >> axis & 1))
            continue;
        all->axes[all->axis_count] = source->axes[number];
        all->sizes[all->axis_count++] = source->sizes[number];
    }
}

int mesh_register(hp_ctx *c, hp_mesh *self) {
    hp_mesh all;
    add_other_axes(self, &all);
    if (self->is_registered)
        return all.axis_count - self->axis_count;
    uint32_t ranks[WIRE_MAX_WORLD_SIZE];
    mesh_description sent;
    mesh_parse(&sent, self->name.text, NULL, &(failure){""});
    for (int axis = 0; axis < all.axis_count; axis++)
        mesh_description_add(&sent, all.axes[axis].name, strlen(all.axes[axis].name),
                             (uint32_t)all.sizes[axis]);
    sent.mesh.version = self->whole->version;
    sent.mesh.ranks = ranks;
    sent.mesh.n_ranks = (size_t)mesh_count(&all, mesh_all_axes(&all));
    for (size_t position = 0; position < sent.mesh.n_ranks; position++) {
        int32_t coordinates[MESH_MAX_AXES];
        mesh_place_of(&all, mesh_all_axes(&all), (int32_t)position, coordinates);
        ranks[position] = mesh_rank_at(&all, coordinates);
    }
    wire_free(job_call(c, WIRE_REQUEST(MESH, mesh, &sent.mesh), HPD__REPLY__BODY_MESH));
    self->is_registered = ctx_ok(c);
    return all.axis_count - self->axis_count;
}
