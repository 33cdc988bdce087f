/* A claim on a Unix socket's path. ZeroMQ would take a path from a live server, and delete any
 * file that it found there. */
#pragma once

#include "common/failure.h"

typedef struct path_claim path_claim;

/* NULL if the path is somebody else's. Other addresses need no claim, and get an empty one. */
path_claim *claim_acquire(const char *address, failure *why);

/* Removes the socket and its lock file. */
void claim_release(void *claim);

/* Removes the folder of a Unix socket, if that is empty. */
void claim_remove_folder(const char *address);
