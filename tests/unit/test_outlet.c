/* Closes a link while a message is on its way. */
#include <stdatomic.h>
#include <unistd.h>

#include "comm/outlet.h"
#include "common/text.h"
#include "common/wire_socket.h"
#include "support/support.h"

enum { MESSAGES = 8, FRAME_BYTES = 8 << 20, RESET_MICROSECONDS = 200000 };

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

TEST(a_peer_may_reset_a_link_that_is_closing_in_the_middle_of_a_message) {
    void *own_zmq = zmq_ctx_new();
    void *peers_zmq = zmq_ctx_new();
    void *peer = zmq_socket(peers_zmq, ZMQ_PULL);
    wire_set_option(peer, ZMQ_RCVHWM, 1);
    ck_assert_int_eq(zmq_bind(peer, "tcp://127.0.0.1:0"), 0);
    phrase endpoint;
    zmq_getsockopt(peer, ZMQ_LAST_ENDPOINT, endpoint.text, &(size_t){sizeof endpoint.text});
    outlet link;
    failure why;
    ck_assert(outlet_open(&link, own_zmq, &why));
    ck_assert_int_eq(zmq_connect(link.socket, endpoint.text), 0);
    send_messages(link.socket);
    ck_assert_int_eq(zmq_poll(&(zmq_pollitem_t){.socket = peer, .events = ZMQ_POLLIN}, 1, -1), 1);
    ck_assert_int_lt(returned_frames, MESSAGES);

    outlet_hang_up(&link);
    /* This begins to close as zmq_close does, but gets no further until the next call. */
    ck_assert_int_eq(zmq_disconnect(link.socket, endpoint.text), 0);
    zmq_close(peer);
    zmq_ctx_term(peers_zmq);
    usleep(RESET_MICROSECONDS);

    outlet_close(&link, 0);
    zmq_ctx_term(own_zmq);
    ck_assert_int_eq(returned_frames, MESSAGES);
}
