/* Finds a client's keys, and its way to hpd. */
#include "common/wire/contact.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/wire/address.h"
#include "common/wire/wire.h"

enum { RETRY_MICROSECONDS = 100000 };

static const char *variable_or_null(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool contact_usual_key_path(char path[PATH_MAX]) {
    const char *config = variable_or_null("XDG_CONFIG_HOME");
    const char *home = variable_or_null("HOME");
    if (config || home)
        snprintf(path, PATH_MAX, "%s%s/hpd/key", config ? config : home, config ? "" : "/.config");
    return config || home;
}

static bool load_keys(contact *out, const char *key, const char *server_key, failure *why) {
    char usual[PATH_MAX];
    failure cause;
    if (!server_key)
        return FAIL(why, "HP_KEY is set, but not HP_SERVER_KEY: set it to the file with hpd's "
                         "public key, which its operator has");
    if (!key_load_public(server_key, &out->server, &cause))
        return FAIL(why, "HP_SERVER_KEY: %s", cause.text);
    if (!key && !(contact_usual_key_path(usual) && access(usual, F_OK) == 0))
        return FAIL(why, "HP_SERVER_KEY is set, but you have no key: set HP_KEY, or make one with "
                         "hpctl keygen");
    if (!key_load_pair(key ? key : usual, &out->own, &cause))
        return FAIL(why, "%s%s", key ? "HP_KEY: " : "", cause.text);
    out->has_keys = true;
    return true;
}

/* Refuses a Unix socket that the user may not open, which ZeroMQ would keep trying in silence. */
static bool check_permission(const char *endpoint, failure *why) {
    const char *path = wire_after_scheme(endpoint, WIRE_IPC);
    if (!path || faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0 || errno != EACCES)
        return true;
    return FAIL(why,
                "you may not use hpd at %s; ask its operator to add you to the socket's "
                "group, which for the system's is hpd, and log in again",
                endpoint);
}

bool contact_resolve(contact *out, const char *endpoint, const char *key, const char *server_key,
                     failure *why) {
    *out = (contact){0};
    if (!text_is_name(endpoint))
        return FAIL(why, "hpd's address must be 1 to %d bytes of printable UTF-8", NAME_SIZE - 1);
    text_copy(out->endpoint, sizeof out->endpoint, endpoint);
    if (!wire_after_scheme(endpoint, WIRE_TCP))
        return check_permission(endpoint, why);
    key = key ? key : variable_or_null("HP_KEY");
    server_key = server_key ? server_key : variable_or_null("HP_SERVER_KEY");
    return (!key && !server_key) || load_keys(out, key, server_key, why);
}

bool contact_locate(contact *self, failure *why) {
    const char *place = wire_after_scheme(self->endpoint, WIRE_TCP);
    phrase host;
    const char *port = place ? address_split(place, &host) : NULL;
    int64_t number;
    /* ZeroMQ judges what is no plain HOST:PORT. */
    if (!port || !text_to_integer(port, &number) || strpbrk(host.text, "*;%"))
        return true;
    int error = 0;
    for (double deadline = clock_monotonic() + CONTACT_PATIENCE_SECONDS;
         clock_monotonic() < deadline; usleep(RETRY_MICROSECONDS)) {
        self->address = address_of_server(host.text, port, &error);
        if (*self->address.text)
            return true;
    }
    if (error != 0)
        return FAIL(why, "hpd at %s cannot be found, as %s has no address (%s)", self->endpoint,
                    host.text, gai_strerror(error));
    return FAIL(why, "hpd at %s did not answer in %d s; is it running?", self->endpoint,
                CONTACT_PATIENCE_SECONDS);
}
