/* What the handlers of hpd's HTTP server are given, and what they return. */
#pragma once

#include "daemon/core/core.h"
#include "daemon/net/router.h"

typedef struct http_request {
    const char *path;
    const principal *caller;
    core *core;
    const router *router;
} http_request;

typedef enum http_status {
    HTTP_OK = 200,
    HTTP_NOT_FOUND = 404,
    HTTP_WRONG_METHOD = 405
} http_status;

typedef struct http_response {
    http_status status;
    const char *type;
    char *text; /* from malloc */
} http_response;

/* Asks the core for a report, for wire_free, of the jobs that the caller may read. `job_id` may be
 * 0. */
Hpd__Report *http_request_query(const http_request *self, Hpd__Query__Kind kind, uint64_t job_id);

/* A response of one line of plain text. */
http_response http_response_plain(http_status status, const char *line);
