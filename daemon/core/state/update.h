/* The core's output: messages to send, records to write and lines to log. The shell must make the
 * writes durable before it sends any message. */
#pragma once

#include "common/program/list.h"
#include "common/wire/wire.h"

/* Names a connection, and is never 0. */
typedef uint64_t peer_id;

typedef struct update_message {
    peer_id peer;
    packed reply;
} update_message;

/* Stores `record` under (job, kind, name). With no record it erases that row, and with no name
 * either, all rows of the job. */
typedef struct update_write {
    uint64_t job;
    Hpd__Record__BodyCase kind;
    char *name;
    packed record;
} update_write;

/* All zeros is an empty update. */
typedef struct update {
    list messages;
    list writes;
    list notes; /* lines for the log */
} update;

/* Each of these queues a reply, unless `peer` is 0. `request_id` is 0 when hpd speaks first. */
void update_send(update *self, peer_id peer, uint64_t request_id, Hpd__Reply *reply);
void update_send_done(update *self, peer_id peer, uint64_t request_id);
void update_send_held(update *self, peer_id peer, uint64_t request_id, bool is_held);
void update_send_dismissal(update *self, peer_id peer, uint64_t request_id, const char *reason,
                           bool is_stopped);
void update_send_refusal(update *self, peer_id peer, uint64_t request_id, const char *reason);

/* Each of these queues a write. */
void update_store(update *self, uint64_t job, const char *name, const Hpd__Record *record);
void update_erase(update *self, uint64_t job, Hpd__Record__BodyCase kind, const char *name);
void update_erase_job(update *self, uint64_t job);

/* Queues a line for the log, and takes it over. It must come from malloc. */
void update_note(update *self, char *line);

void update_clear(update *self);
