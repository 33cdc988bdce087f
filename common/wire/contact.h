/* How a client reaches hpd: its endpoint, its IP address and the keys. */
#pragma once

#include <limits.h>

#include "common/wire/keys.h"

/* How long a client waits for hpd's first answer. It lets an hpd that was started with its clients
 * come up. */
enum { CONTACT_PATIENCE_SECONDS = 5 };

typedef struct contact {
    char endpoint[NAME_SIZE];
    phrase address; /* of hpd's host, once contact_locate has found that; it may stay empty */
    bool has_keys;  /* only over TCP; on a Unix socket hpd knows the user */
    key_pair own;
    curve_key server;
} contact;

/* Checks the endpoint and loads the keys. `key` and `server_key` are as for key_load_pair and
 * key_load_public. If they are NULL they come from HP_KEY, or else the usual file, and from
 * HP_SERVER_KEY. */
bool contact_resolve(contact *out, const char *endpoint, const char *key, const char *server_key,
                     failure *why);

/* Finds out whether hpd is reached by IPv4 or IPv6, as ZeroMQ tries only one of them. It waits for
 * a name to be known, and for hpd to listen on a host that has both. */
bool contact_locate(contact *self, failure *why);

/* Where a user's key is if HP_KEY does not say. False if the user has no home. */
bool contact_usual_key_path(char path[PATH_MAX]);
