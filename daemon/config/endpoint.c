/* Checks the addresses that hpd is told to listen on, for ZeroMQ and for HTTP. */
#include "daemon/config/endpoint.h"

#include <net/if.h>
#include <netdb.h>
#include <string.h>
#include <sys/un.h>

#include "common/wire/address.h"
#include "common/wire/wire.h"

static bool is_port(const char *text) {
    int64_t number;
    return strcmp(text, "*") == 0 ||
           (text_to_integer(text, &number) && number >= 0 && number <= UINT16_MAX);
}

phrase endpoint_split_http(const char *address, phrase *host) {
    *host = (phrase){"127.0.0.1"};
    const char *port = address_split(address, host);
    if (strcmp(host->text, "*") == 0)
        *host = (phrase){"0.0.0.0"};
    port = port ? port : address;
    return phrase_format("%s", strcmp(port, "*") == 0 ? "0" : port);
}

bool endpoint_check_http(const char *address, failure *why) {
    phrase host;
    phrase port = endpoint_split_http(address, &host);
    return (is_port(port.text) && *host.text && !strchr(host.text, '/')) ||
           FAIL(why, "cannot serve HTTP on \"%s\"; write PORT or HOST:PORT", address);
}

/* ZeroMQ looks no name up when it binds. A host's own name often stands for loopback anyway. */
static bool can_be_bound(const char *host) {
    struct addrinfo *found;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found) != 0)
        return strcmp(host, "*") == 0 || if_nametoindex(host) != 0;
    freeaddrinfo(found);
    return true;
}

static bool check_tcp(const char *address, bool may_use_tcp, failure *why) {
    phrase host;
    const char *port = address_split(wire_after_scheme(address, WIRE_TCP), &host);
    if (!port || !is_port(port) || !*host.text)
        return FAIL(why, "cannot listen on \"%s\"; write tcp://HOST:PORT", address);
    if (!can_be_bound(host.text))
        return FAIL(why,
                    "cannot listen on \"%s\"; its host must be *, an IP address or an interface",
                    address);
    return may_use_tcp ||
           FAIL(why,
                "%s would let anyone who can reach it read and change jobs; give --server-key and "
                "--authorized-keys, or pass --insecure if you trust the network",
                address);
}

bool endpoint_check(const char *address, bool may_use_tcp, failure *why) {
    if (wire_after_scheme(address, WIRE_TCP))
        return check_tcp(address, may_use_tcp, why);
    const char *path = wire_after_scheme(address, WIRE_IPC);
    if (!path || *path == '\0' || *path == '@' || *path == '*')
        return FAIL(why, "cannot listen on \"%s\"; write ipc://PATH or tcp://HOST:PORT", address);
    size_t longest = sizeof((struct sockaddr_un){0}).sun_path - 1;
    if (strlen(path) > longest)
        return FAIL(why, "the path of %s has %zu bytes; a socket's may have %zu", address,
                    strlen(path), longest);
    return true;
}
