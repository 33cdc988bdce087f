/* A job's meshes, layouts or facts: records kept in order of arrival and found by name. */
#pragma once

#include "common/program/list.h"
#include "proto/hpd.pb-c.h"

/* All zeros is an empty catalog. */
typedef struct catalog {
    list records;
    void *by_name;
} catalog;

const char *catalog_record_name(const Hpd__Record *record);

/* The record of that name, or NULL. */
const Hpd__Record *catalog_find(const catalog *self, const char *name);

/* Keeps a copy of a record whose name is new, and returns the copy. */
const Hpd__Record *catalog_add(catalog *self, const Hpd__Record *record);

/* Keeps a copy of a record in place of the one that has its name, and returns the copy. */
const Hpd__Record *catalog_replace(catalog *self, const Hpd__Record *record);

void catalog_clear(catalog *self);
