/* Closes the TCP transport's links, some while a message is on its way. */
#include <fcntl.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "comm/transport/tcp/tcp_sender.h"
#include "common/text/text.h"
#include "common/wire/socket.h"
#include "support/support.h"

enum { MESSAGES = 8, FRAME_BYTES = 8 << 20, RESET_MICROSECONDS = 200000 };
enum { MOST_DESCRIPTORS = 256 };

static char payload[FRAME_BYTES];
static atomic_int returned_frames;

static void count_return(void *data, void *unused) {
    (void)data;
    (void)unused;
    returned_frames++;
}

static void send_messages(void *socket) {
    for (int i = 0; i < MESSAGES; i++) {
        zmq_msg_t frame;
        zmq_msg_init_data(&frame, payload, sizeof payload, count_return, NULL);
        ck_assert_int_eq(zmq_msg_send(&frame, socket, ZMQ_SNDMORE), sizeof payload);
        ck_assert_int_eq(zmq_send(socket, "", 0, 0), 0);
    }
}

/* Opens a peer's listening socket, and gives its port. */
static int open_peer(void *zmq, void **peer, phrase *endpoint) {
    *peer = zmq_socket(zmq, ZMQ_PULL);
    wire_set_option(*peer, ZMQ_RCVHWM, 1);
    ck_assert_int_eq(zmq_bind(*peer, "tcp://127.0.0.1:0"), 0);
    zmq_getsockopt(*peer, ZMQ_LAST_ENDPOINT, endpoint->text, &(size_t){sizeof endpoint->text});
    return (int)strtol(strrchr(endpoint->text, ':') + 1, NULL, 10);
}

/* Returns when the peer has had a part of what it sends. */
static tcp_sender open_busy_link(void *zmq, void *peer, const char *endpoint) {
    tcp_sender link;
    failure why;
    ck_assert(tcp_sender_open(&link, zmq, &why));
    ck_assert_int_eq(zmq_connect(link.socket, endpoint), 0);
    send_messages(link.socket);
    ck_assert_int_eq(zmq_poll(&(zmq_pollitem_t){.socket = peer, .events = ZMQ_POLLIN}, 1, -1), 1);
    ck_assert_int_lt(returned_frames, MESSAGES);
    return link;
}

static int count_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

static int find_connection_to(int port) {
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++) {
        struct sockaddr_in other = {0};
        if (getpeername(descriptor, (struct sockaddr *)&other, &(socklen_t){sizeof other}) == 0 &&
            other.sin_family == AF_INET && ntohs(other.sin_port) == port)
            return descriptor;
    }
    return -1;
}

TEST(a_peer_may_reset_a_link_that_is_closing_in_the_middle_of_a_message) {
    void *own_zmq = zmq_ctx_new();
    void *peers_zmq = zmq_ctx_new();
    void *peer;
    phrase endpoint;
    open_peer(peers_zmq, &peer, &endpoint);
    tcp_sender link = open_busy_link(own_zmq, peer, endpoint.text);

    tcp_sender_hang_up(&link);
    /* This begins to close as zmq_close does, but gets no further until the next call. */
    ck_assert_int_eq(zmq_disconnect(link.socket, endpoint.text), 0);
    zmq_close(peer);
    zmq_ctx_term(peers_zmq);
    usleep(RESET_MICROSECONDS);

    tcp_sender_close(&link, 0);
    zmq_ctx_term(own_zmq);
    ck_assert_int_eq(returned_frames, MESSAGES);
}

TEST(closing_a_link_cuts_its_connection_and_leaves_no_descriptor) {
    int descriptors = count_descriptors();
    void *zmq = zmq_ctx_new();
    void *peer;
    phrase endpoint;
    int port = open_peer(zmq, &peer, &endpoint);
    tcp_sender link = open_busy_link(zmq, peer, endpoint.text);
    /* This keeps alive a connection that is only closed, and not cut. */
    int copy = dup(find_connection_to(port));
    ck_assert_int_eq(send(copy, "", 0, MSG_NOSIGNAL), 0);

    tcp_sender_close(&link, 0);
    ck_assert_int_eq(send(copy, "", 0, MSG_NOSIGNAL), -1);

    close(copy);
    zmq_close(peer);
    zmq_ctx_term(zmq);
    ck_assert_int_eq(count_descriptors(), descriptors);
}
