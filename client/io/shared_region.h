/* Memory that processes of one user and host share by name. It has no file: it lasts as long as any
 * of them has it, whichever made it, and goes with the last however that ends. */
#pragma once

#include "runtime/context.h"

typedef struct shared_region {
    object base;
    char *data; /* zeros, until somebody writes */
    size_t bytes;
    int descriptor; /* -1 if the region is private */
    int beacon;     /* the socket by which others find this process, or -1 */
} shared_region;

/* A new reference to the region of that name and size: the one that another process has, or else a
 * new one. It is private if `name` is 0, or the system does not let it be shared. It never waits
 * for another process to act. NULL after an error. */
shared_region *shared_region_open(hp_ctx *c, uint64_t name, size_t bytes);

/* Makes the region read-only for this process. */
void shared_region_protect(const shared_region *self);
