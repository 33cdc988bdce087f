/* Decides whether hpd may listen at an address. */
#pragma once

#include "common/failure.h"
#include "common/text.h"

/* Whether the address has a form that hpd serves. */
bool endpoint_check(const char *address, bool may_use_tcp, failure *why);

/* The same for [HOST:]PORT, where the port may be * for a free one. */
bool endpoint_check_http(const char *address, failure *why);

/* Gives its port, with "0" for a free one. */
phrase endpoint_split_http(const char *address, phrase *host);

/* A claim on a Unix socket's path. ZeroMQ would take a path from a live server, and delete any
 * file that it found there. */
typedef struct endpoint_claim endpoint_claim;

/* NULL if the path is somebody else's. Other addresses need no claim, and get an empty one. */
endpoint_claim *endpoint_acquire(const char *address, failure *why);

/* Removes the socket and its lock file. */
void endpoint_release(void *claim);

/* Removes the folder of a Unix socket, if that is empty. */
void endpoint_remove_folder(const char *address);
