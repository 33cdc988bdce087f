/* Decides who may connect to a socket, by ZeroMQ's authentication protocol. A context has at most
 * one handler, and no guarded socket admits anyone without it. */
#pragma once

#include "common/wire/keys.h"

typedef enum zap_status { ZAP_ADMITTED = 200, ZAP_DENIED = 400, ZAP_BUSY = 500 } zap_status;

typedef struct zap_request {
    phrase domain;   /* as given to zap_guard */
    phrase address;  /* for a Unix socket, "localhost:UID:GID:PID" */
    phrase password; /* or empty */
    bool has_key;
    curve_key key; /* which the caller has proved to be its own */
} zap_request;

/* Decides on one caller. It may fill `user_id`, which the caller's messages then carry as
 * "User-Id". */
typedef zap_status zap_judge(void *user, const zap_request *request, phrase *user_id);

/* Binds the context's ZAP handler, and gives its socket or NULL. */
void *zap_open(void *zmq, failure *why);

/* Closes a handler. The context can have another at once. NULL is ignored. */
void zap_close(void *handler);

/* Answers the requests that wait. */
void zap_serve(void *handler, zap_judge *judge, void *user);

/* These choose how a server authenticates its callers, for the binds that follow. The first asks
 * callers for nothing. */
void zap_guard(void *socket, const char *domain);
void zap_guard_with_key(void *socket, const char *domain, const key_pair *own);
void zap_guard_with_password(void *socket, const char *domain);

/* These choose how a client authenticates, for the connections that follow. A key also encrypts; a
 * password travels as it is. */
void zap_offer_key(void *socket, const key_pair *own, const curve_key *server);
void zap_offer_password(void *socket, const char *password);
