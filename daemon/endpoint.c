/* Checks addresses, and locks the paths of Unix sockets. */
#include "daemon/endpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/address.h"
#include "common/program/must.h"
#include "common/wire.h"

struct endpoint_claim {
    char *socket_path;
    char *lock_path;
    int lock;
};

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

/* ZeroMQ looks no name up when it binds. A host's own often stands for loopback anyway. */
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

static bool lock_path(endpoint_claim *claim, failure *why) {
    struct stat found;
    if (lstat(claim->socket_path, &found) == 0 && !S_ISSOCK(found.st_mode))
        return FAIL(why, "cannot listen on %s: it exists and is not a socket", claim->socket_path);
    claim->lock =
        open(claim->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (claim->lock < 0)
        return FAIL(why, "cannot listen on %s: %s", claim->socket_path, strerror(errno));
    /* A lock on a file that its last owner has just removed would exclude nobody. */
    if (flock(claim->lock, LOCK_EX | LOCK_NB) == 0 && fstat(claim->lock, &found) == 0 &&
        found.st_nlink > 0)
        return true;
    close(claim->lock);
    claim->lock = -1;
    return FAIL(why, "another hpd listens on %s", claim->socket_path);
}

endpoint_claim *endpoint_acquire(const char *address, failure *why) {
    endpoint_claim *claim = must_allocate(1, sizeof *claim);
    claim->lock = -1;
    const char *path = wire_after_scheme(address, WIRE_IPC);
    if (!path)
        return claim;
    claim->socket_path = must_format("%s", path);
    claim->lock_path = must_format("%s.lock", path);
    if (lock_path(claim, why))
        return claim;
    endpoint_release(claim);
    return NULL;
}

void endpoint_release(void *claim) {
    endpoint_claim *self = claim;
    if (self->lock >= 0) {
        unlink(self->socket_path);
        unlink(self->lock_path);
        close(self->lock);
    }
    free(self->socket_path);
    free(self->lock_path);
    free(self);
}

void endpoint_remove_folder(const char *address) {
    const char *path = wire_after_scheme(address, WIRE_IPC);
    if (path)
        rmdir(dirname(phrase_format("%s", path).text));
}
