/* A placement as the workers' processes get it, and as the user sees it. */
#pragma once

#include "common/program/list.h"
#include "hpctl/run/child.h"
#include "hpctl/run/places.h"

/* The CPUs of a place. The mask is for free. */
cpu_binding binding_of(const machine *host, const worker_place *place);

/* Says what -n auto has chosen. `reason` may be empty. */
void binding_report_count(const machine *host, const worker_places *places, const char *reason);

/* Prints a table of the places, with the names of --devices if there are any. */
void binding_print(const machine *host, const worker_places *places, const list *devices);
