/* Makes requests of ENDPOINT/MODEL/resolve/REVISION/FILE with libcurl, and puts the hub's answers
 * in words. */
#include "hptrain/hub/http.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/log.h"
#include "hptrain/hub/names.h"

enum { MOST_REDIRECTS = 10, MOST_TRIES = 5, TRIES_BEFORE_TELLING = 3, POLL_MICROSECONDS = 50000 };
static const double FIRST_PAUSE_SECONDS = 0.25;
static const double LONGEST_PAUSE_SECONDS = 60;

typedef enum hub_status {
    HTTP_FIRST_REDIRECT = 300,
    HTTP_FIRST_ERROR = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_TIMEOUT = 408,
    HTTP_BAD_RANGE = 416,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_FIRST_SERVER_ERROR = 500
} hub_status;

typedef struct hub_request {
    hub_client *client;
    hub_receiver *receive; /* NULL if only the headers are wanted */
    void *user;
    hub_answer answer;
    phrase etag;
    phrase error_code;
    bool was_redirected;
    bool is_described;  /* by a redirect, which is then not followed */
    bool was_abandoned; /* by the receiver, which has said why */
    char curl_error[CURL_ERROR_SIZE];
} hub_request;

static long read_status(const hub_client *self) {
    long status = 0;
    self->curl.getinfo(self->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* ---- libcurl's callbacks ---- */

static bool has_name(const char *line, const char *name) {
    return strncasecmp(line, name, strlen(name)) == 0 && line[strlen(name)] == ':';
}

/* A header's value, without an entity tag's quotes and its mark of weakness. */
static phrase read_value(const char *line) {
    const char *value = line + strcspn(line, ":");
    value += strspn(value, ": \t");
    value += strncmp(value, "W/", 2) == 0 ? 2 : 0;
    value += *value == '"';
    return phrase_format("%.*s", (int)strcspn(value, "\"\r\n"), value);
}

static void keep_first(phrase *kept, phrase value, bool (*is_valid)(const char *)) {
    if (!*kept->text && is_valid(value.text))
        *kept = value;
}

/* The hub describes a large file in its redirect. The host that this leads to has other entity
 * tags, and may answer only a GET. */
static void end_headers(hub_request *self) {
    long status = read_status(self->client);
    bool is_redirect = status >= HTTP_FIRST_REDIRECT && status < HTTP_FIRST_ERROR;
    self->was_redirected = self->was_redirected || is_redirect;
    keep_first(&self->answer.checksum, self->etag, hub_is_checksum);
    self->is_described =
        !self->receive && is_redirect && *self->answer.checksum.text && self->answer.size >= 0;
}

static size_t take_header(char *bytes, size_t size, size_t count, void *user) {
    hub_request *self = user;
    phrase line = phrase_format("%.*s", (int)(size * count), bytes);
    phrase value = read_value(line.text);
    if (has_name(line.text, "X-Repo-Commit"))
        keep_first(&self->answer.commit, value, hub_is_commit);
    else if (has_name(line.text, "X-Linked-ETag"))
        keep_first(&self->answer.checksum, value, hub_is_checksum);
    else if (has_name(line.text, "X-Linked-Size") &&
             !text_to_integer(value.text, &self->answer.size))
        self->answer.size = -1;
    else if (has_name(line.text, "ETag"))
        self->etag = value;
    else if (has_name(line.text, "X-Error-Code"))
        self->error_code = value;
    else if (has_name(line.text, "Retry-After"))
        self->answer.retry_after = strtod(value.text, NULL);
    else if (strcspn(line.text, "\r\n") == 0)
        end_headers(self);
    return self->is_described ? 0 : size * count;
}

static size_t take_body(char *bytes, size_t size, size_t count, void *user) {
    hub_request *self = user;
    if (self->receive && read_status(self->client) < HTTP_FIRST_REDIRECT)
        self->was_abandoned = !self->receive(self->user, bytes, size * count, &self->answer.why);
    return self->was_abandoned ? 0 : size * count;
}

static int check_cancelled(void *user, curl_off_t download_size, curl_off_t downloaded,
                           curl_off_t upload_size, curl_off_t uploaded) {
    (void)download_size, (void)downloaded, (void)upload_size, (void)uploaded;
    const hub_client *self = user;
    return *self->is_cancelled;
}

/* ---- Answers ---- */

static hub_outcome explain_refusal(const hub_request *self, long status, failure *why) {
    const hub_client *client = self->client;
    const char *host = hub_environment_host(client->environment);
    const char *code = self->error_code.text;
    const char *advice = client->token ? "your token is invalid, or gives no access to it"
                                       : "set HF_TOKEN to a token that gives access to it";
    if (strcmp(code, "RevisionNotFound") == 0) {
        failure_format(why, "%s has no such revision", host);
        return HUB_NO_REVISION;
    }
    if (strcmp(code, "GatedRepo") == 0) {
        failure_format(why, "it is gated; accept its terms at %s/%s, and %s", host, client->model,
                       client->token ? "use a token of that account" : advice);
    } else if (strcmp(code, "RepoNotFound") == 0 || status == HTTP_UNAUTHORIZED) {
        failure_format(why, "%s has no such model (HTTP %ld); if it is private, %s", host, status,
                       advice);
    } else if (status == HTTP_FORBIDDEN) {
        failure_format(why, "%s refuses it (HTTP %ld); if it is gated or private, %s", host, status,
                       advice);
    } else {
        failure_format(why, "%s answers HTTP %ld", host, status);
        /* A host that the hub redirects to cannot tell that the model lacks a file. */
        if (status == HTTP_NOT_FOUND &&
            (!self->was_redirected || strcmp(code, "EntryNotFound") == 0))
            return HUB_NO_FILE;
        if (status == HTTP_BAD_RANGE)
            return HUB_NO_RANGE;
        if (status == HTTP_TIMEOUT || status == HTTP_TOO_MANY_REQUESTS ||
            status >= HTTP_FIRST_SERVER_ERROR)
            return HUB_INTERRUPTED;
    }
    return HUB_FAILED;
}

static hub_outcome find_outcome(hub_request *self, CURLcode code) {
    const hub_client *client = self->client;
    long status = read_status(client);
    if (self->was_abandoned)
        return HUB_FAILED;
    if (self->is_described || (code == CURLE_OK && status < HTTP_FIRST_REDIRECT))
        return HUB_OK;
    if (code == CURLE_OK || status >= HTTP_FIRST_ERROR)
        return explain_refusal(self, status, &self->answer.why);
    failure_format(&self->answer.why, "%s %s: %s", status > 0 ? "cut off from" : "cannot reach",
                   hub_environment_host(client->environment),
                   *self->curl_error ? self->curl_error : client->curl.strerror(code));
    return code == CURLE_RANGE_ERROR ? HUB_NO_RANGE : HUB_INTERRUPTED;
}

/* ---- Requests ---- */

static bool open_client(hub_client *self, failure *why) {
    if (self->handle)
        return true;
    free(self->token);
    if (!hub_environment_read_token(&self->token, why) || !curl_library_load(&self->curl, why))
        return false;
    self->handle = self->curl.init();
    return self->handle || FAIL(why, "libcurl cannot start");
}

void hub_client_close(hub_client *self) {
    if (self->handle)
        self->curl.cleanup(self->handle);
    free(self->token);
}

/* Appends a slash, and the text with all but `kept` and ASCII's letters and digits escaped. */
static void append_escaped(file_path *url, const char *text, const char *kept) {
    text_append(url->text, sizeof url->text, "/");
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        text_append(url->text, sizeof url->text,
                    isalnum(*at) || strchr(kept, *at) ? "%c" : "%%%02X", *at);
}

/* libcurl sends credentials only to the scheme, host and port of the first URL. */
static void set_options(hub_request *self, const char *url, int64_t offset) {
    const hub_client *client = self->client;
    const hub_environment *environment = client->environment;
    __typeof__(client->curl.setopt) set = client->curl.setopt;
    CURL *handle = client->handle;
    set(handle, CURLOPT_URL, url);
    set(handle, CURLOPT_USERAGENT, "hptrain/" HP_VERSION);
    set(handle, CURLOPT_FOLLOWLOCATION, 1L);
    set(handle, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    if (client->token) {
        set(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        set(handle, CURLOPT_XOAUTH2_BEARER, client->token);
    }
    if (environment->certificates)
        set(handle, CURLOPT_CAINFO, environment->certificates);
    set(handle, CURLOPT_NOBODY, (long)!self->receive);
    set(handle, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)offset);
    set(handle, CURLOPT_CONNECTTIMEOUT, environment->answer_seconds);
    set(handle, CURLOPT_TIMEOUT, self->receive ? 0L : environment->answer_seconds);
    set(handle, CURLOPT_LOW_SPEED_LIMIT, self->receive ? 1L : 0L);
    set(handle, CURLOPT_LOW_SPEED_TIME, environment->stall_seconds);
    set(handle, CURLOPT_ERRORBUFFER, self->curl_error);
    set(handle, CURLOPT_HEADERFUNCTION, take_header);
    set(handle, CURLOPT_HEADERDATA, self);
    set(handle, CURLOPT_WRITEFUNCTION, take_body);
    set(handle, CURLOPT_WRITEDATA, self);
    set(handle, CURLOPT_XFERINFOFUNCTION, check_cancelled);
    set(handle, CURLOPT_XFERINFODATA, client);
    set(handle, CURLOPT_NOPROGRESS, 0L);
}

static hub_answer perform(hub_request *self, const char *revision, const char *file,
                          int64_t offset) {
    hub_client *client = self->client;
    self->answer = (hub_answer){.outcome = HUB_FAILED, .size = -1};
    if (!open_client(client, &self->answer.why))
        return self->answer;
    file_path url = path_format("%s/%s/resolve", client->environment->endpoint.text, client->model);
    append_escaped(&url, revision, "-._~");
    append_escaped(&url, file, "-._~/");
    set_options(self, url.text, offset);
    self->answer.outcome = find_outcome(self, client->curl.perform(client->handle));
    curl_off_t length = -1;
    client->curl.getinfo(client->handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    if (self->answer.size < 0)
        self->answer.size = length;
    client->curl.reset(client->handle); /* which keeps the connections */
    return self->answer;
}

hub_answer hub_client_describe(hub_client *self, const char *revision, const char *file) {
    return perform(&(hub_request){.client = self}, revision, file, 0);
}

hub_answer hub_client_get(hub_client *self, const char *commit, const char *file, int64_t offset,
                          hub_receiver *receive, void *user) {
    return perform(&(hub_request){.client = self, .receive = receive, .user = user}, commit, file,
                   offset);
}

bool hub_client_await_retry(const hub_client *self, const hub_answer *answer, int failures) {
    if (answer->outcome != HUB_INTERRUPTED || failures >= MOST_TRIES)
        return false;
    if (failures == TRIES_BEFORE_TELLING)
        log_line(LOG_LEVEL_INFO, "asking the hub for %s again: %s", self->model, answer->why.text);
    double pause = fmax(ldexp(FIRST_PAUSE_SECONDS, failures - 1), answer->retry_after);
    double until = clock_monotonic() + fmin(pause, LONGEST_PAUSE_SECONDS);
    while (clock_monotonic() < until && !*self->is_cancelled)
        usleep(POLL_MICROSECONDS);
    return !*self->is_cancelled;
}
