/* What a worker would have to tell an hpd that had forgotten it: taken from its requests and their
 * answers as they pass. */
#pragma once

#include "common/wire/wire.h"

/* A mesh, layout or fact that the worker has registered. */
typedef struct dossier_entry {
    uint64_t key; /* a hash of its kind and name */
    Hpd__Record *record;
} dossier_entry;

/* All zeros is an empty one. It owns its messages. */
typedef struct registration {
    Hpd__Join *join;
    Hpd__Mesh *mesh; /* its trainer's */
    dossier_entry *entries;
    size_t entry_count;

    /* Of one generation: */
    Hpd__Linked *links;
    Hpd__Group **groups;
    size_t group_count;
} registration;

void dossier_destroy(registration *self);

/* These return false for lack of memory. */
bool dossier_note_request(registration *self, const Hpd__Request *asked);
bool dossier_note_answer(registration *self, const Hpd__Request *asked, const Hpd__Reply *answer);
bool dossier_begin_generation(registration *self, const Hpd__Generation *next);
