/* Single requests for a model's files. They follow redirects, and send the token to the hub alone.
 */
#pragma once

#include <stdatomic.h>

#include "common/text/text.h"
#include "hptrain/hub/environment.h"
#include "hptrain/hub/libraries.h"

/* Set the first three fields, and zero the rest. The first request loads libcurl. */
typedef struct hub_client {
    const hub_environment *environment;
    const char *model;
    const atomic_bool *is_cancelled; /* another thread sets it to end a request within a second */
    curl_library curl;
    CURL *handle;
    char *token; /* or NULL */
} hub_client;

void hub_client_close(hub_client *self);

typedef enum hub_outcome {
    HUB_OK,
    HUB_NO_FILE,     /* or no model or revision, if the server does not say which */
    HUB_NO_REVISION, /* of a model that exists */
    HUB_NO_RANGE,    /* the server cannot begin at the offset */
    HUB_INTERRUPTED, /* by the network or a busy server, so another try may succeed */
    HUB_FAILED
} hub_outcome;

typedef struct hub_answer {
    hub_outcome outcome;
    failure why;        /* unless the outcome is HUB_OK; it names neither the model nor the file */
    double retry_after; /* seconds, or 0 */
    phrase commit;      /* "" unless the hub has named a valid one, as is the checksum */
    phrase checksum;    /* the file's SHA-256, or its SHA-1 as a blob of git */
    int64_t size;       /* or -1 */
} hub_answer;

/* Asks for a file's commit, checksum and size. */
hub_answer hub_client_describe(hub_client *self, const char *revision, const char *file);

/* Takes the next bytes of a file, or fails the request. */
typedef bool hub_receiver(void *user, const char *bytes, size_t count, failure *why);

/* Asks for a file's bytes from `offset` on. */
hub_answer hub_client_get(hub_client *self, const char *commit, const char *file, int64_t offset,
                          hub_receiver *receive, void *user);

/* After `failures` answers in a row such as this one: whether to try again. It first waits, for
 * longer each time. */
bool hub_client_await_retry(const hub_client *self, const hub_answer *answer, int failures);
