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
    /* Both add what one daemon has reported. */
    void (*add_rows)(table *out, const char *address, const Hpd__Report *report);
    report_lister *add_objects;
    /* Instead of the table: for a view without rows, and for one named thing. */
    void (*draw)(const Hpd__Report *report);
} view;

/* NULL if there is no such query. */
const view *view_find(const char *command);
