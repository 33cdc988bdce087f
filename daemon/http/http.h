/* hpd's read-only web server, in the event loop. Each function ignores a NULL one. */
#pragma once

#include <uv.h>

#include "daemon/http/site.h"

typedef struct http http;

/* `address` has passed endpoint_check_http. Logs the one that was bound. */
http *http_open(uv_loop_t *loop, const site *served, const char *address, failure *why);

/* The policy must last until the next is set. */
void http_set_policy(http *self, const policy *rules);

/* Closes connections that have been idle for too long. */
void http_tick(http *self);

/* The loop's handles must have been closed first. */
void http_close(http *self);
