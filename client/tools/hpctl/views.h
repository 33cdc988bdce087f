/* The two forms of each query's answer: a table, and JSON. */
#pragma once

#include <jansson.h>

#include "common/text.h"
#include "hpctl/table.h"
#include "proto/hpd.pb-c.h"

typedef struct view {
    const char *command;
    const char *about;
    Hpd__Query__Kind kind;
    const char *headings;
    /* Both add what one daemon has reported. */
    void (*add_rows)(table *out, const char *address, const Hpd__Report *report);
    void (*add_objects)(json_t *array, const char *address, const Hpd__Report *report);
    /* Instead of the table: for a view without rows, and for one named thing. */
    void (*draw)(const Hpd__Report *report);
} view;

/* NULL if there is no such query. */
const view *view_find(const char *command);

/* A value of one of the protocol's enums, in lower case. */
phrase view_name_of(const ProtobufCEnumDescriptor *kinds, int kind);
