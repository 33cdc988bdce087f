/* Queues messages for peers whose ZeroMQ pipe is full. */
#include "daemon/net/send_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/program/log.h"
#include "common/program/must.h"

/* A ROUTER's own ids are a zero byte and a counter. */
enum { ID_FRAME_SIZE = 1 + sizeof(uint32_t) };
static const peer_id PEER_MARK = (peer_id)1 << 32;
static const size_t MAX_BACKLOG_BYTES = 64 * MIB;

typedef struct queued_message {
    zmq_msg_t header;
    zmq_msg_t payload;
    bool has_payload;
    size_t bytes;
} queued_message;

typedef struct backlog {
    peer_id peer;
    list messages;
    size_t bytes;
} backlog;

typedef enum send_outcome { SENT, PEER_FULL, PEER_GONE } send_outcome;

peer_id send_queue_peer(zmq_msg_t *id_frame) {
    const uint8_t *bytes = zmq_msg_data(id_frame);
    if (zmq_msg_size(id_frame) != ID_FRAME_SIZE || bytes[0] != 0)
        return 0;
    uint32_t counter;
    memcpy(&counter, bytes + 1, sizeof counter);
    return PEER_MARK | counter;
}

static queued_message *copy_message(packed header, zmq_msg_t *payload) {
    queued_message *written = must_allocate(1, sizeof *written);
    if (zmq_msg_init_size(&written->header, header.size) != 0)
        must(NULL);
    memcpy(zmq_msg_data(&written->header), header.data, header.size);
    zmq_msg_init(&written->payload);
    if (payload)
        zmq_msg_copy(&written->payload, payload);
    written->has_payload = payload != NULL;
    written->bytes = sizeof *written + header.size + zmq_msg_size(&written->payload);
    return written;
}

static void free_message(void *item) {
    queued_message *self = item;
    zmq_msg_close(&self->header);
    zmq_msg_close(&self->payload);
    free(self);
}

static void free_backlog(void *item) {
    backlog *self = item;
    list_clear(&self->messages, free_message);
    free(self);
}

/* With ZMQ_ROUTER_MANDATORY only the id frame can fail. */
static send_outcome try_send(send_queue *self, peer_id peer, queued_message *sent) {
    uint8_t id[ID_FRAME_SIZE] = {0};
    uint32_t counter = (uint32_t)peer;
    memcpy(id + 1, &counter, sizeof counter);
    if (TEMP_FAILURE_RETRY(zmq_send(self->socket, id, sizeof id, ZMQ_DONTWAIT | ZMQ_SNDMORE)) < 0)
        return errno == EAGAIN ? PEER_FULL : PEER_GONE;
    int more = sent->has_payload ? ZMQ_SNDMORE : 0;
    TEMP_FAILURE_RETRY(zmq_msg_send(&sent->header, self->socket, ZMQ_DONTWAIT | more));
    if (more)
        TEMP_FAILURE_RETRY(zmq_msg_send(&sent->payload, self->socket, ZMQ_DONTWAIT));
    return SENT;
}

static void report_lost(send_queue *self, peer_id peer) {
    peer_id *lost = must_allocate(1, sizeof *lost);
    *lost = peer;
    list_append(&self->lost, lost);
}

static backlog *find_backlog(const send_queue *self, peer_id peer) {
    for (size_t i = 0; i < self->backlogs.count; i++) {
        backlog *candidate = self->backlogs.items[i];
        if (candidate->peer == peer)
            return candidate;
    }
    return NULL;
}

static void enqueue(send_queue *self, backlog *waiting, queued_message *held) {
    if (waiting->bytes > MAX_BACKLOG_BYTES) {
        free_message(held);
        return;
    }
    list_append(&waiting->messages, held);
    waiting->bytes += held->bytes;
    if (waiting->bytes > MAX_BACKLOG_BYTES) {
        log_line(LOG_LEVEL_WARNING, "a client has left %zu MiB unread, and is given up",
                 MAX_BACKLOG_BYTES / MIB);
        report_lost(self, waiting->peer);
    }
}

void send_queue_send(send_queue *self, peer_id peer, packed header, zmq_msg_t *payload) {
    queued_message *written = copy_message(header, payload);
    backlog *waiting = find_backlog(self, peer);
    send_outcome outcome = waiting ? PEER_FULL : try_send(self, peer, written);
    if (outcome == PEER_GONE)
        report_lost(self, peer);
    if (outcome != PEER_FULL) {
        free_message(written);
        return;
    }
    if (!waiting) {
        waiting = must_allocate(1, sizeof *waiting);
        waiting->peer = peer;
        list_append(&self->backlogs, waiting);
    }
    enqueue(self, waiting, written);
}

static send_outcome flush_backlog(send_queue *self, backlog *waiting) {
    size_t sent = 0;
    send_outcome outcome = SENT;
    while (outcome == SENT && sent < waiting->messages.count) {
        queued_message *next = waiting->messages.items[sent];
        outcome = try_send(self, waiting->peer, next);
        if (outcome == SENT) {
            waiting->bytes -= next->bytes;
            free_message(next);
            sent++;
        }
    }
    list_remove(&waiting->messages, 0, sent);
    return outcome;
}

void send_queue_flush(send_queue *self) {
    for (size_t i = self->backlogs.count; i-- > 0;) {
        backlog *waiting = self->backlogs.items[i];
        send_outcome outcome = flush_backlog(self, waiting);
        if (outcome == PEER_GONE)
            report_lost(self, waiting->peer);
        if (outcome != PEER_FULL) {
            free_backlog(waiting);
            list_remove(&self->backlogs, i, 1);
        }
    }
}

void send_queue_clear(send_queue *self) {
    list_clear(&self->backlogs, free_backlog);
    list_clear(&self->lost, free);
}
