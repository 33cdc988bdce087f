/* Where private daemons live: each has a folder of its own, inside one that only this user can
 * enter, so that the user's queries can find them and nobody else can. */
#pragma once

#include "common/failure.h"
#include "common/program/list.h"

/* A new folder's path, for free; or NULL with `why`. */
char *private_make_folder(failure *why);

/* The address of the daemon in a folder, for free. */
char *private_address(const char *folder);

/* Removes a folder and the files in it. */
void private_remove_folder(const char *folder);

/* Appends the addresses, for free, of this user's private daemons and the system's, where
 * something listens. */
void private_find_daemons(list *addresses);
