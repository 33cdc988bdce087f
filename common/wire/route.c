/* Names routes, and chooses a group's. */
#include "common/wire/route.h"

#include <string.h>

#include "common/macros.h"

static const char *const NAMES[] = {[HPD__ROUTE__AUTO] = "auto",
                                    [HPD__ROUTE__BROKER] = "broker",
                                    [HPD__ROUTE__DIRECT] = "direct",
                                    [HPD__ROUTE__SHM] = "shm"};

bool route_parse(const char *name, Hpd__Route *out) {
    for (Hpd__Route route = 0; route < COUNT_OF(NAMES); route++) {
        if (strcmp(name, NAMES[route]) == 0) {
            *out = route;
            return true;
        }
    }
    return false;
}

const char *route_name(Hpd__Route route) {
    return route < COUNT_OF(NAMES) ? NAMES[route] : "unknown";
}

Hpd__Route route_among(Hpd__Worker *const *workers, const uint32_t *ranks, size_t count,
                       Hpd__Route between_domains) {
    for (size_t i = 1; i < count; i++)
        if (workers[ranks[i]]->shm_domain != workers[ranks[0]]->shm_domain)
            return between_domains;
    return HPD__ROUTE__SHM;
}
