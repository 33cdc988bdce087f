/* The routes that collectives travel by. */
#pragma once

#include <stdbool.h>

#include "proto/hpd.pb-c.h"

#define ROUTE_NAMES "auto, broker, direct and shm"

bool route_parse(const char *name, Hpd__Route *out);
const char *route_name(Hpd__Route route);

/* The route among some of a job's workers, given the one between its islands. */
Hpd__Route route_among(Hpd__Worker *const *workers, const uint32_t *ranks, size_t count,
                       Hpd__Route between_domains);
