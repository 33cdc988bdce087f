/* The broker's link test: sends hpd a large Echo, and waits for it to come back. */
#include "comm/transport/broker/echo.h"

#include "comm/transport/socket_set.h"
#include "common/wire/socket.h"

/* A refusal is an answer too: it is no fault of the network's. */
static bool has_answer(dealer *connection) {
    frames answer;
    bool has_come = wire_receive(connection->socket, &answer);
    wire_close_frames(&answer);
    return has_come || *dealer_take_news(connection).refusal.text;
}

bool echo_run(void *zmq, const contact *daemon, watchdog *waiting) {
    dealer connection;
    if (!wire_after_scheme(daemon->endpoint, WIRE_TCP) ||
        !dealer_open(&connection, zmq, daemon, waiting->why))
        return true;
    Hpd__Echo echo = HPD__ECHO__INIT;
    echo.padding =
        (ProtobufCBinaryData){.len = LINK_TEST_BYTES, .data = (uint8_t *)LINK_TEST_PADDING};
    wire_send(connection.socket, wire_pack_request(WIRE_REQUEST(ECHO, echo, &echo)), false);
    bool is_answered = false;
    while (!is_answered && watchdog_check(waiting, WATCHDOG_NO_PEER)) {
        wire_poll(&(zmq_pollitem_t){.socket = connection.socket, .events = ZMQ_POLLIN}, 1,
                  WATCHDOG_POLL_SECONDS);
        is_answered = has_answer(&connection);
    }
    dealer_close(&connection);
    return is_answered;
}
