/* A lock on a Unix socket's path. ZeroMQ would take a path from a live server, and delete any
 * file that it found there. */
#pragma once

#include "common/failure.h"

typedef struct socket_lock socket_lock;

/* Locks the path of an ipc:// address; NULL if it is somebody else's. Other addresses need no lock,
 * and get an empty one. */
socket_lock *socket_lock_acquire(const char *address, failure *why);

/* Frees a socket_lock, and removes the socket and its lock file. */
void socket_lock_release(void *item);

/* Removes the folder of a Unix socket, if that is empty. */
void socket_remove_folder(const char *address);
