/* hpd's read-only web server, in the event loop. Each function ignores a NULL server. */
#pragma once

#include <uv.h>

#include "daemon/auth/policy.h"
#include "daemon/net/router.h"

typedef struct http http;

typedef struct http_config {
    core *core;
    const router *router;
    const policy *policy;
} http_config;

/* Starts serving at an `address` that has passed endpoint_check_http, and logs the one that was
 * bound. */
http *http_open(uv_loop_t *loop, const http_config *config, const char *address, failure *why);

/* Replaces the policy, which must last until the next is set. */
void http_set_policy(http *self, const policy *rules);

/* Closes connections that have been idle for too long. */
void http_tick(http *self);

/* Stops the server. The loop's handles must have been closed first. */
void http_close(http *self);
