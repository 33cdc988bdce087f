/* Reads ZAP requests, and sets the socket options that lead to them. */
#include "common/wire/zap.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/wire/socket.h"

#define HANDLER_ENDPOINT "inproc://zeromq.zap.01"

/* ZMQ_ZAP_ENFORCE_DOMAIN, which only the draft API names. Without it a socket that finds no
 * handler admits everyone. */
enum { OPTION_ENFORCE_DOMAIN = 93 };

/* A caller that has not finished its handshake by then only takes up a descriptor. */
enum { HANDSHAKE_MS = 10000 };

enum {
    FRAME_VERSION,
    FRAME_REQUEST_ID,
    FRAME_DOMAIN,
    FRAME_ADDRESS,
    FRAME_ROUTING_ID,
    FRAME_MECHANISM,
    FRAME_CREDENTIALS
};

void *zap_open(void *zmq, failure *why) {
    void *handler = wire_socket(zmq, ZMQ_REP, why);
    if (!handler || zmq_bind(handler, HANDLER_ENDPOINT) == 0)
        return handler;
    failure_format(why, "cannot check who connects: %s", zmq_strerror(errno));
    zmq_close(handler);
    return NULL;
}

void zap_close(void *handler) {
    if (!handler)
        return;
    zmq_unbind(handler, HANDLER_ENDPOINT); /* closing alone frees the name only later */
    zmq_close(handler);
}

static phrase text_at(frames *message, int index) {
    if (index >= message->count)
        return (phrase){""};
    zmq_msg_t *frame = &message->parts[index];
    return phrase_format("%.*s", (int)zmq_msg_size(frame), (const char *)zmq_msg_data(frame));
}

static zap_request read_request(frames *message) {
    zap_request request = {.domain = text_at(message, FRAME_DOMAIN),
                           .address = text_at(message, FRAME_ADDRESS)};
    phrase mechanism = text_at(message, FRAME_MECHANISM);
    zmq_msg_t *credentials = &message->parts[FRAME_CREDENTIALS];
    if (strcmp(mechanism.text, "PLAIN") == 0)
        request.password = text_at(message, FRAME_CREDENTIALS + 1); /* after a user's name */
    request.has_key = strcmp(mechanism.text, "CURVE") == 0 && message->count > FRAME_CREDENTIALS &&
                      zmq_msg_size(credentials) == KEY_BYTES;
    if (request.has_key)
        memcpy(request.key.bytes, zmq_msg_data(credentials), KEY_BYTES);
    return request;
}

void zap_serve(void *handler, zap_judge *judge, void *user) {
    for (frames message; wire_receive(handler, &message); wire_close_frames(&message)) {
        zap_request request = read_request(&message);
        phrase user_id = {""};
        phrase status = phrase_format("%d", judge(user, &request, &user_id));
        phrase request_id = text_at(&message, FRAME_REQUEST_ID);
        const char *answer[] = {"1.0", request_id.text, status.text, "", user_id.text, ""};
        for (size_t i = 0; i < COUNT_OF(answer); i++) {
            int flags = ZMQ_DONTWAIT | (i + 1 < COUNT_OF(answer) ? ZMQ_SNDMORE : 0);
            TEMP_FAILURE_RETRY(zmq_send(handler, answer[i], strlen(answer[i]), flags));
        }
    }
}

void zap_guard(void *socket, const char *domain) {
    wire_set_option(socket, ZMQ_CURVE_SERVER, 0); /* which undoes an earlier bind's mechanism */
    wire_set_option(socket, OPTION_ENFORCE_DOMAIN, 1);
    wire_set_option(socket, ZMQ_HANDSHAKE_IVL, HANDSHAKE_MS);
    zmq_setsockopt(socket, ZMQ_ZAP_DOMAIN, domain, strlen(domain));
}

void zap_guard_with_key(void *socket, const char *domain, const key_pair *own) {
    zap_guard(socket, domain);
    wire_set_option(socket, ZMQ_CURVE_SERVER, 1);
    zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, own->secret_key.bytes, KEY_BYTES);
}

void zap_guard_with_password(void *socket, const char *domain) {
    zap_guard(socket, domain);
    wire_set_option(socket, ZMQ_PLAIN_SERVER, 1);
}

void zap_offer_key(void *socket, const key_pair *own, const curve_key *server) {
    zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, server->bytes, KEY_BYTES);
    zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, own->public_key.bytes, KEY_BYTES);
    zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, own->secret_key.bytes, KEY_BYTES);
}

void zap_offer_password(void *socket, const char *password) {
    static const char USER[] = "worker";
    zmq_setsockopt(socket, ZMQ_PLAIN_USERNAME, USER, strlen(USER));
    zmq_setsockopt(socket, ZMQ_PLAIN_PASSWORD, password, strlen(password));
}
