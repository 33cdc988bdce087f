/* The view of what has happened to jobs, and what each failure has cost. */
#pragma once

#include "hpctl/query/table.h"
#include "proto/hpd.pb-c.h"

#define EVENT_HEADINGS "TIME JOB STEPS EVENT COST DETAILS"

void event_rows(table *out, const char *address, const Hpd__Report *report);
