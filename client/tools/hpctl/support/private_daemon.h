/* Where private daemons live: each has a folder of its own, inside one that only this user can
 * enter, so that the user's queries can find them and nobody else can. */
#pragma once

#include "common/failure.h"
#include "common/program/list.h"

/* A new folder's path, for free; or NULL with `why`. */
char *private_daemon_make_folder(failure *why);

/* The address of the daemon in a folder, for free. */
char *private_daemon_address(const char *folder);

/* Removes a folder and the files in it. */
void private_daemon_remove_folder(const char *folder);

/* Appends the addresses, for free, of the daemons to ask: the `named` one, unless that is NULL or
 * empty; or else this user's private ones and the system's, where something listens. False with
 * `why` if there is none. */
bool private_daemon_list(const char *named, list *addresses, failure *why);
