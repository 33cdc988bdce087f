/* How a client reaches hpd. */
#pragma once

#include <limits.h>

#include "common/keys.h"

typedef struct contact {
    char endpoint[NAME_SIZE];
    bool has_keys; /* only over TCP; on a Unix socket hpd knows the user */
    key_pair own;
    curve_key server;
} contact;

/* `key` and `server_key` are as for key_load_pair and key_load_public. If they are NULL they come
 * from HP_KEY, or else the usual file, and from HP_SERVER_KEY. */
bool contact_resolve(contact *out, const char *endpoint, const char *key, const char *server_key,
                     failure *why);

/* Where a user's key is if HP_KEY does not say. False if the user has no home. */
bool contact_usual_key_path(char path[PATH_MAX]);
