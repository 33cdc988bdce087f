/* A worker's registration: what it would have to tell an hpd that had forgotten it. It is taken
 * from the worker's requests and their answers as they pass. */
#pragma once

#include "common/wire/wire.h"

/* A mesh, layout or fact that the worker has registered. */
typedef struct registration_entry {
    uint64_t key; /* a hash of its kind and name */
    Hpd__Record *record;
} registration_entry;

/* All zeros is empty. It owns its messages. */
typedef struct registration {
    Hpd__Join *join;
    Hpd__Mesh *mesh; /* its trainer's */
    registration_entry *entries;
    size_t entry_count;
    size_t entry_capacity;

    /* Of one generation: */
    Hpd__Linked *links;
    Hpd__Group **groups;
    size_t group_count;
    size_t group_capacity;
} registration;

void registration_destroy(registration *self);

/* Copies what it needs of a request, or of an answer. False for lack of memory. */
bool registration_note_request(registration *self, const Hpd__Request *asked);
bool registration_note_answer(registration *self, const Hpd__Request *asked,
                              const Hpd__Reply *answer);

/* Forgets the links and groups, and notes the fitted mesh. False for lack of memory. */
bool registration_begin_generation(registration *self, const Hpd__Generation *next);
