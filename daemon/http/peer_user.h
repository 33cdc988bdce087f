/* Finds out which user has opened a TCP connection, so that the page needs no passwords. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Finds the user at the other end. False unless the connection is over loopback. `host` is the one
 * that the request names; it must name loopback too, or another web site could have a user's
 * browser read the page in that user's name.
 */
bool peer_user_find(int connection, const char *host, uid_t *out);
