/* What hpd serves over HTTP. */
#pragma once

#include "daemon/auth/policy.h"
#include "daemon/net/router.h"

typedef struct site {
    core *core;
    const router *router;
    const policy *policy;
} site;

typedef enum http_status {
    HTTP_OK = 200,
    HTTP_NOT_FOUND = 404,
    HTTP_WRONG_METHOD = 405
} http_status;

typedef struct resource {
    http_status status;
    const char *type;
    char *text; /* from malloc */
} resource;

resource resource_plain(http_status status, const char *line);

resource site_get(const site *self, const principal *visitor, const char *path);

/* A report for wire_free, of the jobs that the visitor may read. `job_id` may be 0. */
Hpd__Report *site_ask(const site *self, const principal *visitor, Hpd__Query__Kind kind,
                      uint64_t job_id);

/* In Prometheus's text format. */
resource metrics_get(const site *self, const principal *visitor);

/* False if the page has no such file. */
bool assets_get(const char *path, resource *out);
