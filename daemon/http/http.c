/* Drives libmicrohttpd from libuv, and passes its requests to the handler. */
#include "daemon/http/http.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "daemon/config/endpoint.h"
#include "daemon/http/handler.h"
#include "daemon/http/peer_user.h"
#include "daemon/net/descriptor_budget.h"

enum { LISTEN_BACKLOG = 128, IDLE_SECONDS = 10 };

struct http {
    http_config config;
    struct MHD_Daemon *daemon;
    uv_poll_t poll;
};

/* The headers of every response. Even if a name got into the page as markup, it could run and fetch
 * nothing. */
static const char *const HEADERS[][2] = {
    {"Content-Security-Policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cache-Control", "no-store"},
    {"Allow", "GET, HEAD"},
};

static enum MHD_Result send_response(struct MHD_Connection *connection, http_response sent) {
    struct MHD_Response *response =
        must(MHD_create_response_from_buffer(strlen(sent.text), sent.text, MHD_RESPMEM_MUST_FREE));
    MHD_add_response_header(response, "Content-Type", sent.type);
    for (size_t i = 0; i < COUNT_OF(HEADERS); i++)
        MHD_add_response_header(response, HEADERS[i][0], HEADERS[i][1]);
    enum MHD_Result result = MHD_queue_response(connection, (unsigned)sent.status, response);
    MHD_destroy_response(response);
    return result;
}

/* A target may be a whole URL, whose host then counts instead of the header (RFC 9112, 3.2.2). */
static const char *split_target(const char *target, phrase *host) {
    static const char SCHEME[] = "http://";
    if (strncasecmp(target, SCHEME, strlen(SCHEME)) != 0)
        return target;
    const char *authority = target + strlen(SCHEME);
    const char *path = strchrnul(authority, '/');
    *host = phrase_format("%.*s", (int)(path - authority), authority);
    return *path ? path : "/";
}

static http_response respond_to(const http *self, struct MHD_Connection *connection,
                                const char *target) {
    int descriptor =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    const char *header = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Host");
    phrase host = phrase_format("%s", header ? header : "");
    const char *path = split_target(target, &host);
    uid_t user;
    phrase name;
    principal caller;
    policy_identify_http(self->config.policy,
                         peer_user_find(descriptor, host.text, &user) ? &user : NULL, &name,
                         &caller);
    return handler_get(&(http_request){
        .path = path, .caller = &caller, .core = self->config.core, .router = self->config.router});
}

// NOLINTBEGIN(readability-non-const-parameter): the library fixes the type
static enum MHD_Result on_request(void *user, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **state) {
    (void)version;
    (void)body;
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return send_response(connection,
                             http_response_plain(HTTP_WRONG_METHOD, "hpd's page only reads"));
    /* An answer to the first call, which has only the headers, would close the connection. */
    bool is_complete = *state && *body_size == 0;
    *state = connection;
    *body_size = 0;
    return is_complete ? send_response(connection, respond_to(user, connection, path)) : MHD_YES;
}
// NOLINTEND(readability-non-const-parameter)

void http_tick(http *self) {
    if (self)
        MHD_run(self->daemon);
}

/* What libmicrohttpd has begun and could go on with makes no descriptor readable. */
static void on_readable(uv_poll_t *poll, int status, int events) {
    enum { MOST_TURNS = 8 };
    (void)status;
    (void)events;
    http *self = poll->data;
    MHD_UNSIGNED_LONG_LONG wait = 0;
    for (int turn = 0; turn < MOST_TURNS && wait == 0; turn++)
        if (MHD_run(self->daemon) != MHD_YES || MHD_get_timeout(self->daemon, &wait) != MHD_YES)
            break;
}

static int listen_at(const struct addrinfo *place) {
    int listener = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0)
        return -1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, place->ai_addr, place->ai_addrlen) == 0 &&
        listen(listener, LISTEN_BACKLOG) == 0)
        return listener;
    int error = errno;
    close(listener);
    errno = error;
    return -1;
}

static const struct addrinfo *prefer_ipv4(const struct addrinfo *places) {
    for (const struct addrinfo *place = places; place; place = place->ai_next)
        if (place->ai_family == AF_INET)
            return place;
    return places;
}

static int open_listener(const char *address, phrase *host, failure *why) {
    phrase port = endpoint_split_http(address, host);
    struct addrinfo wanted = {.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
    struct addrinfo *place;
    int status = getaddrinfo(host->text, port.text, &wanted, &place);
    int listener = status == 0 ? listen_at(prefer_ipv4(place)) : -1;
    if (listener < 0)
        failure_format(why, "cannot serve HTTP on %s: %s", address,
                       status == 0 ? strerror(errno) : gai_strerror(status));
    if (status == 0)
        freeaddrinfo(place);
    return listener;
}

http *http_open(uv_loop_t *loop, const http_config *config, const char *address, failure *why) {
    phrase host;
    int listener = open_listener(address, &host, why);
    if (listener < 0)
        return NULL;
    http *self = must_allocate(1, sizeof *self);
    self->config = *config;
    self->daemon = MHD_start_daemon(
        MHD_USE_EPOLL, 0, NULL, NULL, on_request, self, MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)descriptor_budget_find().http_connections,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    if (!self->daemon) {
        failure_format(why, "cannot serve HTTP on %s: libmicrohttpd did not start", address);
        free(self);
        return NULL;
    }
    uv_poll_init(loop, &self->poll,
                 MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    self->poll.data = self;
    uv_poll_start(&self->poll, UV_READABLE, on_readable);
    bool is_ipv6 = strchr(host.text, ':') != NULL;
    log_line(LOG_LEVEL_INFO, "the page is at http://%s%s%s:%u/", is_ipv6 ? "[" : "", host.text,
             is_ipv6 ? "]" : "",
             MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_BIND_PORT)->port);
    return self;
}

void http_set_policy(http *self, const policy *rules) {
    if (self)
        self->config.policy = rules;
}

void http_close(http *self) {
    if (!self)
        return;
    MHD_stop_daemon(self->daemon);
    free(self);
}
