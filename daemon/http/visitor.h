/* Finds out which user has opened a TCP connection, so that the page needs no passwords. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Only a connection over loopback has one. `host` is the one that the request names; it must
 * name loopback too, or another site could have a user's browser read the page in that user's name.
 */
bool visitor_find_user(int connection, const char *host, uid_t *out);
