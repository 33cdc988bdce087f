/* How hpd divides the files that it may have open. Some are kept for callers that are about to be
 * refused, so that those can be told why. */
#pragma once

#include <stddef.h>

#include "common/failure.h"

typedef struct descriptor_budget {
    int64_t connections; /* of workers and hpctl */
    int64_t http_connections;
} descriptor_budget;

/* The budget under the limit as it is now, which an operator can raise with prlimit. */
descriptor_budget descriptor_budget_find(void);

/* Whether hpd can start with that many endpoints, and serve a small job. */
bool descriptor_budget_check(size_t endpoints, failure *why);
