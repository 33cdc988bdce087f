/* Asks the kernel for routes and interfaces. */
#include "common/address.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/wire.h"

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

/* Empty for what is not IP, and for a link-local address, which means nothing to another host. */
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
        interfaces[count] = (interface){each->ifa_name, numeric_form(each->ifa_addr)};
        count += *interfaces[count].address.text != '\0';
    }
    bool found = interfaces ? address_of_interface(interfaces, count, wanted, out, why)
                            : FAIL(why, "out of memory");
    free(interfaces);
    freeifaddrs(all);
    return found;
}

/* Connecting a datagram socket only looks the route up. As for ZeroMQ, a name means IPv4. */
phrase address_toward_host(const char *host) {
    struct addrinfo wanted = {.ai_family = strchr(host, ':') ? AF_INET6 : AF_INET,
                              .ai_socktype = SOCK_DGRAM};
    struct addrinfo *target;
    phrase source = {""};
    if (getaddrinfo(host, "1", &wanted, &target) != 0)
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

const char *address_split(const char *place, phrase *host) {
    const char *colon = strrchr(place, ':');
    if (!colon)
        return NULL;
    int brackets = *place == '[' && colon[-1] == ']';
    *host = phrase_format("%.*s", (int)(colon - place) - 2 * brackets, place + brackets);
    return colon + 1;
}
