/* Keeps copies of the messages with which a worker can register again with a restarted hpd. */
#include "comm/control/registration.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/array.h"

static void forget_generation(registration *self) {
    while (self->group_count > 0)
        wire_free(self->groups[--self->group_count]);
    free(self->groups);
    wire_free(self->links);
    self->groups = NULL;
    self->group_capacity = 0;
    self->links = NULL;
}

void registration_destroy(registration *self) {
    forget_generation(self);
    for (size_t i = 0; i < self->entry_count; i++)
        wire_free(self->entries[i].record);
    free(self->entries);
    wire_free(self->join);
    wire_free(self->mesh);
}

static bool note_record(registration *self, const char *name, const Hpd__Record *record) {
    uint64_t key = XXH3_64bits_withSeed(name, strlen(name), record->body_case);
    size_t place = 0;
    while (place < self->entry_count && self->entries[place].key != key)
        place++;
    if (place == self->entry_count) {
        registration_entry *entries =
            array_reserve(self->entries, &self->entry_capacity, place + 1, sizeof *entries);
        if (!entries)
            return false;
        self->entries = entries;
        entries[self->entry_count++] = (registration_entry){.key = key};
    }
    Hpd__Record *copy = wire_copy(&record->base);
    if (!copy) {
        self->entry_count -= !self->entries[place].record;
        return false;
    }
    wire_free(self->entries[place].record);
    self->entries[place].record = copy;
    return true;
}

static bool note_mesh(registration *self, Hpd__Mesh *mesh) {
    return note_record(self, mesh->name, WIRE_RECORD(MESH, mesh, mesh));
}

static bool note_group(registration *self, const Hpd__Group *formed) {
    Hpd__Group **groups = array_reserve(self->groups, &self->group_capacity, self->group_count + 1,
                                        sizeof(Hpd__Group *));
    if (!groups)
        return false;
    self->groups = groups;
    groups[self->group_count] = wire_copy(&formed->base);
    return groups[self->group_count] && ++self->group_count;
}

bool registration_note_request(registration *self, const Hpd__Request *asked) {
    if (asked->body_case == HPD__REQUEST__BODY_JOIN && !self->join)
        return (self->join = wire_copy(&asked->join->base)) != NULL;
    const Hpd__Mesh *mesh = NULL;
    if (asked->body_case == HPD__REQUEST__BODY_READY)
        mesh = asked->ready->mesh;
    if (asked->body_case == HPD__REQUEST__BODY_VOTE)
        mesh = asked->vote->mesh;
    return !mesh || self->mesh || (self->mesh = wire_copy(&mesh->base)) != NULL;
}

bool registration_note_answer(registration *self, const Hpd__Request *asked,
                              const Hpd__Reply *answer) {
    if (answer->body_case == HPD__REPLY__BODY_MESH)
        return note_mesh(self, answer->mesh);
    if (answer->body_case == HPD__REPLY__BODY_GROUP)
        return note_group(self, answer->group);
    if (answer->body_case == HPD__REPLY__BODY_LINKED) {
        wire_free(self->links);
        return (self->links = wire_copy(&answer->linked->base)) != NULL;
    }
    if (answer->body_case != HPD__REPLY__BODY_DONE)
        return true;
    if (asked->body_case == HPD__REQUEST__BODY_FACT)
        return note_record(self, asked->fact->name, WIRE_RECORD(FACT, fact, asked->fact));
    size_t layouts = asked->body_case == HPD__REQUEST__BODY_LAYOUTS ? asked->layouts->n_layouts : 0;
    for (size_t i = 0; i < layouts; i++) {
        Hpd__Layout *layout = asked->layouts->layouts[i];
        if (!note_record(self, layout->name, WIRE_RECORD(LAYOUT, layout, layout)))
            return false;
    }
    return true;
}

bool registration_begin_generation(registration *self, const Hpd__Generation *next) {
    forget_generation(self);
    return !next->mesh || note_mesh(self, next->mesh);
}
