/* Resolves hpd's address, and chooses the one that a worker offers its peers from the host's
 * interfaces and routing table. */
#include "common/wire/address.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/wire/wire.h"

enum { CONNECTION_MS = 1000 };

bool address_is_for_others(const char *address) {
    return address && *address && strncmp(address, "127.", strlen("127.")) != 0 &&
           strcmp(address, "::1") != 0;
}

phrase address_choose(const char *toward_daemon, const char *toward_peer) {
    if (address_is_for_others(toward_daemon))
        return phrase_format("%s", toward_daemon);
    return phrase_format("%s", address_is_for_others(toward_peer) ? toward_peer : "127.0.0.1");
}

bool address_of_interface(const interface *interfaces, size_t count, const char *wanted,
                          phrase *out, failure *why) {
    const interface *found = NULL;
    failure_format(why, "HP_INTERFACE is \"%s\", but this host has only", wanted);
    for (const interface *each = interfaces; each < interfaces + count; each++) {
        bool is_named = strcmp(each->name, wanted) == 0 || strcmp(each->address.text, wanted) == 0;
        if (is_named &&
            (!found || (strchr(found->address.text, ':') && !strchr(each->address.text, ':'))))
            found = each;
        text_append(why->text, sizeof why->text, "%s %s (%s)", each == interfaces ? "" : ",",
                    each->name, each->address.text);
    }
    if (found)
        *out = found->address;
    return found != NULL;
}

/* An address as text. Empty for what is not IP, and for a link-local address, which means nothing
 * to another host. */
static phrase numeric_form(const struct sockaddr *address) {
    phrase text = {""};
    socklen_t size = address && address->sa_family == AF_INET ? sizeof(struct sockaddr_in)
                                                              : sizeof(struct sockaddr_in6);
    bool is_ip = address && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
    if (!is_ip ||
        getnameinfo(address, size, text.text, sizeof text.text, NULL, 0, NI_NUMERICHOST) != 0 ||
        strchr(text.text, '%'))
        text.text[0] = '\0';
    return text;
}

bool address_of_own_interface(const char *wanted, phrase *out, failure *why) {
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return FAIL(why, "cannot list the network interfaces: %s", strerror(errno));
    size_t count = 0;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next)
        count++;
    interface *interfaces = calloc(count + 1, sizeof *interfaces);
    count = 0;
    for (const struct ifaddrs *each = all; interfaces && each; each = each->ifa_next) {
        interfaces[count] =
            (interface){.name = each->ifa_name, .address = numeric_form(each->ifa_addr)};
        count += *interfaces[count].address.text != '\0';
    }
    bool found = interfaces ? address_of_interface(interfaces, count, wanted, out, why)
                            : FAIL(why, "out of memory");
    free(interfaces);
    freeifaddrs(all);
    return found;
}

/* The first address of a family that a name has, for freeaddrinfo. It gives getaddrinfo's result.
 */
static int look_up(const char *host, const char *port, int family, struct addrinfo **found) {
    struct addrinfo wanted = {.ai_family = family, .ai_socktype = SOCK_STREAM};
    *found = NULL;
    return getaddrinfo(host, port, &wanted, found);
}

/* Connecting a datagram socket only looks the route up. */
phrase address_toward_host(const char *host) {
    struct addrinfo *target;
    phrase source = {""};
    if (look_up(host, "1", AF_INET, &target) != 0 && look_up(host, "1", AF_INET6, &target) != 0)
        return source;
    struct sockaddr_storage own = {0};
    int probe = socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe >= 0 && connect(probe, target->ai_addr, target->ai_addrlen) == 0 &&
        getsockname(probe, (struct sockaddr *)&own, &(socklen_t){sizeof own}) == 0)
        source = numeric_form((struct sockaddr *)&own);
    if (probe >= 0)
        close(probe);
    freeaddrinfo(target);
    return source;
}

phrase address_toward_endpoint(const char *endpoint) {
    const char *place = wire_after_scheme(endpoint, WIRE_TCP);
    phrase host;
    return place && address_split(place, &host) ? address_toward_host(host.text) : (phrase){""};
}

static bool accepts_connections(const struct addrinfo *target) {
    int probe = socket(target->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return false;
    int error = ETIMEDOUT;
    if ((connect(probe, target->ai_addr, target->ai_addrlen) == 0 || errno == EINPROGRESS) &&
        poll(&(struct pollfd){.fd = probe, .events = POLLOUT}, 1, CONNECTION_MS) == 1)
        getsockopt(probe, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    close(probe);
    return error == 0;
}

phrase address_of_server(const char *host, const char *port, int *lookup_error) {
    struct addrinfo *ipv4;
    struct addrinfo *ipv6;
    int ipv4_error = look_up(host, port, AF_INET, &ipv4);
    look_up(host, port, AF_INET6, &ipv6);
    *lookup_error = ipv6 ? 0 : ipv4_error;
    phrase found = {""};
    if (ipv4 && (!ipv6 || accepts_connections(ipv4)))
        found = numeric_form(ipv4->ai_addr);
    else if (ipv6 && (!ipv4 || accepts_connections(ipv6)))
        found = numeric_form(ipv6->ai_addr);
    if (ipv4)
        freeaddrinfo(ipv4);
    if (ipv6)
        freeaddrinfo(ipv6);
    return found;
}

const char *address_split(const char *place, phrase *host) {
    const char *colon = strrchr(place, ':');
    if (!colon)
        return NULL;
    int brackets = *place == '[' && colon[-1] == ']';
    *host = phrase_format("%.*s", (int)(colon - place) - 2 * brackets, place + brackets);
    return colon + 1;
}
