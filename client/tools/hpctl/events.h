/* The view of what has happened to jobs, and what each failure has cost. */
#pragma once

#include "hpctl/views.h"

void event_rows(table *out, const char *address, const Hpd__Report *report);
void event_objects(json_t *array, const char *address, const Hpd__Report *report);
