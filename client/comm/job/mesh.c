/* Gets device meshes from hpd, and finds coordinates, ranks and process groups on them. */
#include "comm/job/mesh.h"

#include <inttypes.h>
#include <string.h>

#include "comm/job/group.h"

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_mesh *self = object_pointer;

    memory_free(c, self->ranks);
    object_release(c, self->layouts);
    object_release(c, self->next);
}

hp_mesh *mesh_add(hp_ctx *c, hp_mesh *whole, phrase name) {
    hp_mesh *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return NULL;
    self->whole = whole ? whole : self;
    self->name = name;
    for (int axis = 0; axis < MESH_MAX_AXES; axis++)
        self->names[axis] = self->axes[axis].name;
    self->next = c->comm->meshes;
    c->comm->meshes = self;
    return self;
}

/* Makes a whole mesh from the protocol's. One that comes without ranks has them in order. */
static hp_mesh *adopt(hp_ctx *c, const Hpd__Mesh *given, int64_t workers, int64_t own_rank) {
    failure why = {"hpd gave it the wrong number of ranks"};
    if (!mesh_check(given, (uint32_t)workers, &why) ||
        (given->n_ranks > 0 && given->n_ranks != (size_t)workers))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s", why.text);
    uint32_t *ranks = ctx_ok(c) ? memory_array(c, (size_t)workers, sizeof *ranks) : NULL;
    hp_mesh *self = ranks ? mesh_add(c, NULL, phrase_format("%s", given->name)) : NULL;
    if (!self) {
        memory_free(c, ranks);
        return NULL;
    }
    for (uint32_t position = 0; position < workers; position++)
        ranks[position] = given->n_ranks > 0 ? given->ranks[position] : position;
    self->ranks = ranks;
    self->axis_count = (int)given->n_axes;
    self->is_registered = true;
    Hpd__Mesh placed = *given;
    placed.ranks = ranks;
    placed.n_ranks = (size_t)workers;
    mesh_location own = mesh_location_on(&placed, (uint32_t)own_rank);
    for (int axis = 0; axis < self->axis_count; axis++) {
        self->axes[axis] = (mesh_axis){.part_count = 1, .parts = {(int8_t)axis}};
        text_copy(self->axes[axis].name, AXIS_NAME_SIZE, given->axes[axis]->name);
        self->sizes[axis] = own.sizes[axis];
        self->full_sizes[axis] = own.sizes[axis];
        self->coordinates[axis] = own.coordinates[axis];
    }
    return self;
}

static bool has_axes(const hp_mesh *self, const Hpd__Mesh *asked) {
    bool is_same = asked->n_axes == 0 || asked->n_axes == (size_t)self->axis_count;
    for (size_t axis = 0; is_same && axis < asked->n_axes; axis++)
        is_same = asked->axes[axis]->size == (uint32_t)self->full_sizes[axis] &&
                  strcmp(asked->axes[axis]->name, self->names[axis]) == 0;
    return is_same;
}

static hp_mesh *find_or_request(hp_ctx *c, Hpd__Mesh *asked) {
    for (hp_mesh *known = c->comm->meshes; known; known = known->next)
        if (known->whole == known && !known->is_imagined &&
            strcmp(known->name.text, asked->name) == 0)
            return has_axes(known, asked) || REJECT(c, "the job's mesh %s has other axes than %s",
                                                    asked->name, mesh_describe(asked).text)
                       ? known
                       : NULL;
    if (!c->comm->job->control)
        return adopt(c, asked, 1, 0);
    Hpd__Reply *answer = job_call(c, WIRE_REQUEST(MESH, mesh, asked), HPD__REPLY__BODY_MESH);
    hp_mesh *self =
        answer ? adopt(c, answer->mesh, c->comm->job->world_size, c->comm->job->rank) : NULL;
    wire_free(answer);
    return self;
}

static bool parse_request(hp_ctx *c, mesh_description *out, const char *name, const char *axes) {
    const job *joined = job_of(c);
    failure why;
    return joined && ((mesh_parse(out, name ? name : MESH_USUAL_NAME, axes, &why) &&
                       (!axes || mesh_check(&out->mesh, (uint32_t)joined->world_size, &why))) ||
                      REJECT(c, "%s", why.text));
}

hp_mesh *hp_job_mesh(hp_ctx *c, const char *name, const char *axes) {
    mesh_description asked;
    return parse_request(c, &asked, name, axes) ? find_or_request(c, &asked.mesh) : NULL;
}

hp_mesh *hp_job_mesh_of_ranks(hp_ctx *c, const char *name, const char *axes, const int64_t *given,
                              int64_t count) {
    mesh_description asked;
    uint32_t ranks[WIRE_MAX_WORLD_SIZE];
    bool is_listed[WIRE_MAX_WORLD_SIZE] = {0};
    if (!ctx_require(c, axes, "the list of axes") || !parse_request(c, &asked, name, axes))
        return NULL;
    bool is_sound = given && count == c->comm->job->world_size;
    for (int64_t place = 0; is_sound && place < count; place++) {
        is_sound = given[place] >= 0 && given[place] < count && !is_listed[given[place]];
        ranks[place] = is_sound ? (uint32_t)given[place] : 0;
        is_listed[ranks[place]] = true;
    }
    if (!is_sound && !REJECT(c, "a mesh must have each of the job's %" PRId64 " ranks once",
                             c->comm->job->world_size))
        return NULL;
    asked.mesh.ranks = ranks;
    asked.mesh.n_ranks = (size_t)count;
    hp_mesh *self = find_or_request(c, &asked.mesh);
    bool is_same = self && memcmp(self->ranks, ranks, (size_t)count * sizeof *ranks) == 0;
    return is_same || REJECT(c, "the job's mesh %s has its ranks in other places", asked.mesh.name)
               ? self
               : NULL;
}

hp_mesh *hp_mesh_imagine(hp_ctx *c, const char *axes, int64_t rank) {
    mesh_description asked;
    failure why;
    if (!ctx_require(c, axes, "the list of axes") ||
        !(mesh_parse(&asked, MESH_USUAL_NAME, axes, &why) || REJECT(c, "%s", why.text)))
        return NULL;
    double places = mesh_count_places(&asked.mesh);
    if (places > WIRE_MAX_WORLD_SIZE || rank < 0 || (double)rank >= places) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the mesh %s has %.0f places; it must have rank %" PRId64 ", and at most %d",
                      axes, places, rank, WIRE_MAX_WORLD_SIZE);
        return NULL;
    }
    hp_mesh *self = adopt(c, &asked.mesh, (int64_t)places, rank);
    if (self)
        self->is_imagined = true;
    return self;
}

int mesh_find_axis(hp_ctx *c, const hp_mesh *self, const char *name, size_t length) {
    for (int axis = 0; axis < self->axis_count; axis++)
        if (strlen(self->names[axis]) == length && strncmp(self->names[axis], name, length) == 0)
            return axis;
    ctx_set_error(c, HP_ERROR_ARGUMENT, "mesh %s has no axis \"%.*s\"; it has %s", self->name.text,
                  (int)length, name, mesh_describe_axes(self, mesh_all_axes(self)).text);
    return -1;
}

phrase mesh_describe_axes(const hp_mesh *self, axis_set over) {
    phrase listed = {""};
    for (int axis = 0; axis < self->axis_count; axis++)
        if (over >> axis & 1)
            text_append(listed.text, sizeof listed.text, "%s%s", *listed.text ? ", " : "",
                        self->names[axis]);
    return listed;
}

int32_t mesh_count(const hp_mesh *self, axis_set over) {
    int32_t count = 1;
    for (int axis = 0; axis < self->axis_count; axis++)
        count *= over >> axis & 1 ? self->sizes[axis] : 1;
    return count;
}

void mesh_place_of(const hp_mesh *self, axis_set over, int32_t member, int32_t *coordinates) {
    for (int axis = self->axis_count; axis-- > 0;) {
        bool varies = over >> axis & 1;
        coordinates[axis] = varies ? member % self->sizes[axis] : self->coordinates[axis];
        member /= varies ? self->sizes[axis] : 1;
    }
}

int32_t mesh_own_member(const hp_mesh *self, axis_set over) {
    int32_t member = 0;
    for (int axis = 0; axis < self->axis_count; axis++)
        if (over >> axis & 1)
            member = member * self->sizes[axis] + self->coordinates[axis];
    return member;
}

uint32_t mesh_rank_at(const hp_mesh *self, const int32_t *coordinates) {
    const hp_mesh *whole = self->whole;
    int32_t place[MESH_MAX_AXES];
    memcpy(place, whole->coordinates, sizeof place);
    for (int axis = 0; axis < self->axis_count; axis++) {
        int32_t left = coordinates[axis];
        for (int part = self->axes[axis].part_count; part-- > 0;) {
            int8_t source = self->axes[axis].parts[part];
            place[source] = left % whole->sizes[source];
            left /= whole->sizes[source];
        }
    }
    int32_t position = 0;
    for (int axis = 0; axis < whole->axis_count; axis++)
        position = position * whole->sizes[axis] + place[axis];
    return whole->ranks[position];
}

/* Two sub-meshes may order the same ranks differently, so a group's name tells the order of its
 * axes. */
static phrase name_group(const hp_mesh *self, axis_set over) {
    phrase name = phrase_format("%.64s", self->whole->name.text);
    for (int axis = 0; axis < self->axis_count; axis++)
        for (int part = 0; (over >> axis & 1) && part < self->axes[axis].part_count; part++)
            text_append(name.text, sizeof name.text, ".%d", self->axes[axis].parts[part]);
    return name;
}

static hp_group *request_group(hp_ctx *c, const hp_mesh *self, axis_set over, const char *name) {
    int64_t ranks[WIRE_MAX_WORLD_SIZE];
    int32_t count = mesh_count(self, over);
    for (int32_t member = 0; member < count; member++) {
        int32_t coordinates[MESH_MAX_AXES];
        mesh_place_of(self, over, member, coordinates);
        ranks[member] = mesh_rank_at(self, coordinates);
    }
    hp_group *group = hp_job_group(c, ranks, count, name);
    if (group)
        group->is_of_mesh = true;
    return group;
}

hp_group *mesh_group(hp_ctx *c, hp_mesh *self, axis_set over) {
    if (self->whole->is_imagined)
        ctx_set_error(c, HP_ERROR_STATE,
                      "an imagined mesh has no workers to talk to; keep its tensors on meta");
    if ((!self->groups[over] || self->groups[over]->is_outdated) && ctx_ok(c))
        self->groups[over] = request_group(c, self, over, name_group(self, over).text);
    return ctx_ok(c) ? self->groups[over] : NULL;
}

hp_group *mesh_peers(hp_ctx *c, const hp_mesh *self, axis_set over, const char *purpose) {
    if (!over || self->whole->is_imagined)
        return NULL;
    return request_group(c, self, over,
                         phrase_format("%.160s %s", name_group(self, over).text, purpose).text);
}

mesh_location mesh_own_location(const hp_mesh *self) {
    mesh_location own;
    memcpy(own.sizes, self->whole->sizes, sizeof own.sizes);
    memcpy(own.coordinates, self->whole->coordinates, sizeof own.coordinates);
    return own;
}

mesh_location mesh_project(const hp_mesh *self, const mesh_location *on_whole) {
    mesh_location seen = {0};
    for (int axis = 0; axis < self->axis_count; axis++) {
        seen.sizes[axis] = 1;
        for (int part = 0; part < self->axes[axis].part_count; part++) {
            int8_t source = self->axes[axis].parts[part];
            seen.sizes[axis] *= on_whole->sizes[source];
            seen.coordinates[axis] =
                seen.coordinates[axis] * on_whole->sizes[source] + on_whole->coordinates[source];
        }
    }
    return seen;
}

int32_t mesh_location_count(const mesh_location *self, axis_set over) {
    int32_t count = 1;
    for (int axis = 0; axis < MESH_MAX_AXES; axis++)
        if (over >> axis & 1)
            count *= self->sizes[axis];
    return count;
}

int32_t mesh_location_member(const mesh_location *self, axis_set over) {
    int32_t member = 0;
    for (int axis = 0; axis < MESH_MAX_AXES; axis++)
        if (over >> axis & 1)
            member = member * self->sizes[axis] + self->coordinates[axis];
    return member;
}

void mesh_move_to(hp_mesh *self, mesh_location own) {
    memcpy(self->sizes, own.sizes, sizeof self->sizes);
    memcpy(self->coordinates, own.coordinates, sizeof self->coordinates);
    memset(self->groups, 0, sizeof self->groups);
}

mesh_location mesh_location_on(const Hpd__Mesh *fitted, uint32_t rank) {
    size_t position = 0;
    while (position + 1 < fitted->n_ranks && fitted->ranks[position] != rank)
        position++;
    mesh_location found = {0};
    for (size_t axis = 0; axis < fitted->n_axes; axis++) {
        found.sizes[axis] = (int32_t)fitted->axes[axis]->size;
        found.coordinates[axis] = (int32_t)mesh_coordinate(fitted, position, axis);
    }
    return found;
}

void mesh_describe_full(const hp_mesh *self, mesh_description *out) {
    const hp_mesh *whole = self->whole;
    mesh_parse(out, whole->name.text, NULL, &(failure){""});
    for (int axis = 0; axis < whole->axis_count; axis++)
        mesh_description_add(out, whole->names[axis], strlen(whole->names[axis]),
                             (uint32_t)whole->full_sizes[axis]);
}

/* The axis of that name, or for NULL all axes. The set is empty after an error. */
static axis_set read_axis(hp_ctx *c, const hp_mesh *mesh, const char *name) {
    if (!ctx_require(c, mesh, "the mesh"))
        return 0;
    int axis = name ? mesh_find_axis(c, mesh, name, strlen(name)) : -1;
    if (axis < 0)
        return name ? 0 : mesh_all_axes(mesh);
    return 1U << axis;
}

int64_t hp_mesh_axis_count(hp_ctx *c, const hp_mesh *mesh) {
    return ctx_require(c, mesh, "the mesh") ? mesh->axis_count : 0;
}

const char *hp_mesh_axis_name(hp_ctx *c, const hp_mesh *mesh, int64_t index) {
    bool exists = ctx_require(c, mesh, "the mesh") &&
                  ((index >= 0 && index < mesh->axis_count) ||
                   REJECT(c, "mesh %s has no axis number %" PRId64, mesh->name.text, index));
    return exists ? mesh->names[index] : "";
}

int64_t hp_mesh_size(hp_ctx *c, const hp_mesh *mesh, const char *axis) {
    axis_set over = read_axis(c, mesh, axis);
    return over ? mesh_count(mesh, over) : 0;
}

int64_t hp_mesh_coordinate(hp_ctx *c, const hp_mesh *mesh, const char *axis) {
    axis_set over = read_axis(c, mesh, axis);
    return over ? mesh_own_member(mesh, over) : 0;
}

hp_group *hp_mesh_group(hp_ctx *c, hp_mesh *mesh, const char *axis) {
    axis_set over = read_axis(c, mesh, axis);
    return over ? mesh_group(c, mesh, over) : NULL;
}

int64_t hp_mesh_rank_at(hp_ctx *c, const hp_mesh *mesh, const int64_t *coordinates, int64_t count) {
    if (!ctx_require(c, mesh, "the mesh") ||
        !ctx_require(c, coordinates, "the list of coordinates"))
        return 0;
    int32_t place[MESH_MAX_AXES] = {0};
    bool fits = count == mesh->axis_count;
    for (int axis = 0; fits && axis < count; axis++) {
        fits = coordinates[axis] >= 0 && coordinates[axis] < mesh->sizes[axis];
        place[axis] = (int32_t)coordinates[axis];
    }
    return fits || REJECT(c, "mesh %s has no such place; its axes are %s", mesh->name.text,
                          mesh_describe_axes(mesh, mesh_all_axes(mesh)).text)
               ? mesh_rank_at(mesh, place)
               : 0;
}
