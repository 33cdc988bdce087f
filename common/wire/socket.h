/* Moves the protocol's frames over ZeroMQ sockets. Nothing here blocks unless it takes a time. */
#pragma once

#include <zmq.h>

#include "common/failure.h"
#include "common/reduce/tree.h"
#include "common/wire/wire.h"

enum { WIRE_MAX_FRAMES = 2 + TREE_MAX_SUBTREES }; /* a routing id, a header and its payloads */

typedef struct frames {
    int count;
    zmq_msg_t parts[WIRE_MAX_FRAMES];
} frames;

/* A socket that does not linger, or NULL. */
void *wire_socket(void *zmq, int type, failure *why);

void wire_set_option(void *socket, int option, int value);

/* A socket that hears of the ZMQ_EVENT_ bits in `events`, or NULL. They wait until they are
 * read. */
void *wire_monitor(void *zmq, void *socket, int events, failure *why);

/* Closes a socket and its monitor. Either may be NULL. */
void wire_close(void *socket, void *monitor);

typedef struct wire_event {
    int kind;
    int value; /* a descriptor or a reason, depending on the kind */
} wire_event;

/* Takes one waiting event. */
bool wire_next_event(void *monitor, wire_event *out);

/* The descriptor that tells of changes to a socket; -1 for NULL. */
int wire_descriptor(void *socket);

/* Sends a header frame and frees it. `more` says that payload frames follow. */
bool wire_send(void *socket, packed header, bool more);

/* Takes one waiting message, for wire_close_frames. Frames past the limit are dropped. */
bool wire_receive(void *socket, frames *message);

void wire_close_frames(frames *message);

/* The Reply in a message's first frame, for wire_free, or NULL. */
Hpd__Reply *wire_read_reply(frames *message, failure *why);

/* Waits until an item is ready, a signal comes or the time has passed. */
void wire_poll(zmq_pollitem_t *items, int count, double seconds);
