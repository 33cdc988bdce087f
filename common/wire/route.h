/* The routes that collectives travel by. A route is the user's name for a transport: `shm`,
 * `direct` for TCP, or `broker`. */
#pragma once

#include <stdbool.h>

#include "proto/hpd.pb-c.h"

#define ROUTE_NAMES "auto, broker, direct and shm"

/* False if no route has that name. */
bool route_parse(const char *name, Hpd__Route *out);
const char *route_name(Hpd__Route route);

/* The route among some of a job's workers, given the one between its shared-memory domains. */
Hpd__Route route_among(Hpd__Worker *const *workers, const uint32_t *ranks, size_t count,
                       Hpd__Route between_domains);
