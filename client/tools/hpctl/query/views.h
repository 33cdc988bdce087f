/* The two forms of each query's answer: a table, and JSON. */
#pragma once

#include "common/report/describe.h"
#include "common/report/json.h"
#include "hpctl/query/table.h"

typedef struct view {
    const char *command;
    const char *about;
    Hpd__Query__Kind kind;
    const char *headings;
    /* These two add what one daemon has reported. */
    void (*add_rows)(table *out, const char *address, const Hpd__Report *report);
    report_lister *add_objects;
    /* Prints in place of the table: for a view without rows, and for one named thing. */
    void (*draw)(const Hpd__Report *report);
} view;

/* The view of a command, or NULL if it is no query. */
const view *view_find(const char *command);
