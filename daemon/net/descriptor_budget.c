/* Divides the limit on open files among hpd's clients, HTTP and its own needs. */
#include "daemon/net/descriptor_budget.h"

#include "common/system/resource_limits.h"

enum {
    OWN_FILES = 32, /* the standard ones, and those of libuv, ZeroMQ, SQLite and HTTP */
    FILES_PER_ENDPOINT = 2,
    FILES_TO_START = 48, /* besides ZeroMQ's context and the endpoints */
    /* HTTP and the callers that are refused each get this much of the rest, up to that many. */
    PARTS = 4,
    LARGEST_PART = 128
};

descriptor_budget descriptor_budget_find(void) {
    int64_t rest = resource_most_files() - OWN_FILES;
    int64_t part = min_i64(rest / PARTS, LARGEST_PART);
    return (descriptor_budget){.connections = rest - 2 * part, .http_connections = part};
}

bool descriptor_budget_check(size_t endpoints, failure *why) {
    return resource_check_for_zmq(FILES_TO_START + FILES_PER_ENDPOINT * (int64_t)endpoints, why);
}
