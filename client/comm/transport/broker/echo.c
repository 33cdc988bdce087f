/* Sends an Echo to hpd. */
#include "comm/transport/broker/echo.h"

#include "common/wire/socket.h"

const uint8_t ECHO_PADDING[ECHO_BYTES];

/* A refusal is an answer too: it is no fault of the network's. */
static bool has_answer(dealer *line) {
    frames answer;
    bool has_come = wire_receive(line->socket, &answer);
    wire_close_frames(&answer);
    return has_come || *dealer_take_news(line).refusal.text;
}

bool echo_run(void *zmq, const contact *daemon, watch *waiting) {
    dealer line;
    if (!wire_after_scheme(daemon->endpoint, WIRE_TCP) ||
        !dealer_open(&line, zmq, daemon, waiting->why))
        return true;
    Hpd__Echo echo = HPD__ECHO__INIT;
    echo.padding = (ProtobufCBinaryData){.len = ECHO_BYTES, .data = (uint8_t *)ECHO_PADDING};
    wire_send(line.socket, wire_pack_request(WIRE_REQUEST(ECHO, echo, &echo)), false);
    bool is_answered = false;
    while (!is_answered && watch_go_on(waiting, WATCH_NOBODY)) {
        wire_poll(&(zmq_pollitem_t){.socket = line.socket, .events = ZMQ_POLLIN}, 1,
                  WATCH_NAP_SECONDS);
        is_answered = has_answer(&line);
    }
    dealer_close(&line);
    return is_answered;
}
