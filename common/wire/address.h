/* The IP address at which a client finds hpd, and the one that a worker offers its peers.
 *
 * A host's name often resolves to loopback, and its first interface may be a bridge for containers.
 * The address on its route to hpd is one that has been seen to work. */
#pragma once

#include "common/failure.h"
#include "common/text/text.h"

typedef struct interface {
    const char *name;
    phrase address;
} interface;

/* The first of these addresses that is not empty or loopback, or else loopback. Either may be NULL.
 */
phrase address_choose(const char *toward_daemon, const char *toward_peer);

/* The address of the interface that has `wanted` as its name or address; IPv4 if it has both. */
bool address_of_interface(const interface *interfaces, size_t count, const char *wanted,
                          phrase *out, failure *why);

/* As address_of_interface, among this host's interfaces. */
bool address_of_own_interface(const char *wanted, phrase *out, failure *why);

/* The address from which this host would reach a name or address; empty if there is no route. It
 * sends nothing there. */
phrase address_toward_host(const char *host);

/* As address_toward_host, for a ZeroMQ endpoint. It is empty for one that is not TCP. */
phrase address_toward_endpoint(const char *endpoint);

/* The address by which to reach a server. If its host has both an IPv4 and an IPv6 one, it is the
 * first of those at which the port accepts a connection. Empty if there is none; `lookup_error` is
 * then getaddrinfo's, or 0 if the host is known. */
phrase address_of_server(const char *host, const char *port, int *lookup_error);

/* Whether other hosts could use an address: it is neither NULL, empty nor loopback. */
bool address_is_for_others(const char *address);

/* Takes the host of HOST:PORT or [HOST]:PORT, and gives the port; or NULL if there is no colon. */
const char *address_split(const char *place, phrase *host);
