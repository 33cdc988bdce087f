/* Indexes a catalog's records by name, in the C library's balanced tree. */
#include "daemon/core/state/catalog.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "common/wire/wire.h"

typedef struct index_node {
    const char *name;
    const Hpd__Record *record;
    size_t place; /* in the list */
} index_node;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const index_node *)a)->name, ((const index_node *)b)->name);
}

const char *catalog_record_name(const Hpd__Record *record) {
    switch (record->body_case) {
    case HPD__RECORD__BODY_MESH:
        return record->mesh->name;
    case HPD__RECORD__BODY_LAYOUT:
        return record->layout->name;
    default:
        return record->fact->name;
    }
}

const Hpd__Record *catalog_find(const catalog *self, const char *name) {
    index_node **found = tfind(&(index_node){.name = name}, &self->by_name, compare_names);
    return found ? (*found)->record : NULL;
}

const Hpd__Record *catalog_add(catalog *self, const Hpd__Record *record) {
    Hpd__Record *copy = must(wire_copy(&record->base));
    index_node *indexed = must_allocate(1, sizeof *indexed);
    *indexed = (index_node){
        .name = catalog_record_name(copy), .record = copy, .place = self->records.count};
    must(tsearch(indexed, &self->by_name, compare_names));
    list_append(&self->records, copy);
    return copy;
}

const Hpd__Record *catalog_replace(catalog *self, const Hpd__Record *record) {
    Hpd__Record *copy = must(wire_copy(&record->base));
    index_node *indexed = *(index_node **)tfind(&(index_node){.name = catalog_record_name(copy)},
                                                &self->by_name, compare_names);
    wire_free(self->records.items[indexed->place]);
    self->records.items[indexed->place] = copy;
    *indexed =
        (index_node){.name = catalog_record_name(copy), .record = copy, .place = indexed->place};
    return copy;
}

void catalog_clear(catalog *self) {
    tdestroy(self->by_name, free);
    self->by_name = NULL;
    list_clear(&self->records, wire_free);
}
