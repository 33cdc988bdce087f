/* Collects the messages, writes and log lines that one event leads to. */
#include "daemon/core/state/update.h"

#include <stdlib.h>
#include <string.h>

#include "common/failure.h"
#include "common/program/must.h"
#include "common/text/text.h"

void update_send(update *self, peer_id peer, uint64_t request_id, Hpd__Reply *reply) {
    if (peer == 0)
        return;
    reply->id = request_id;
    update_message *message = must_allocate(1, sizeof *message);
    message->peer = peer;
    message->reply = wire_pack_reply(reply);
    must(message->reply.data);
    list_append(&self->messages, message);
}

void update_send_held(update *self, peer_id peer, uint64_t request_id, bool is_held) {
    Hpd__Done done = HPD__DONE__INIT;
    done.is_held = is_held;
    update_send(self, peer, request_id, WIRE_REPLY(DONE, done, &done));
}

void update_send_done(update *self, peer_id peer, uint64_t request_id) {
    update_send_held(self, peer, request_id, false);
}

static void refuse(update *self, peer_id peer, uint64_t request_id, const char *reason,
                   Hpd__Refusal refusal) {
    failure printable; /* a reason may quote the request, which may not even be UTF-8 */
    failure_format(&printable, "%s", reason);
    text_make_printable(printable.text, strlen(printable.text), "");
    refusal.reason = printable.text;
    update_send(self, peer, request_id, WIRE_REPLY(REFUSAL, refusal, &refusal));
}

void update_send_dismissal(update *self, peer_id peer, uint64_t request_id, const char *reason,
                           bool is_stopped) {
    Hpd__Refusal dismissal = HPD__REFUSAL__INIT;
    dismissal.is_dismissal = true;
    dismissal.is_stopped = is_stopped;
    refuse(self, peer, request_id, reason, dismissal);
}

void update_send_refusal(update *self, peer_id peer, uint64_t request_id, const char *reason) {
    refuse(self, peer, request_id, reason, (Hpd__Refusal)HPD__REFUSAL__INIT);
}

void update_store(update *self, uint64_t job, const char *name, const Hpd__Record *record) {
    update_write *write = must_allocate(1, sizeof *write);
    *write = (update_write){.job = job,
                            .kind = record->body_case,
                            .name = must(strdup(name)),
                            .record = wire_pack(&record->base)};
    must(write->record.data);
    list_append(&self->writes, write);
}

void update_erase(update *self, uint64_t job, Hpd__Record__BodyCase kind, const char *name) {
    update_write *write = must_allocate(1, sizeof *write);
    *write = (update_write){.job = job, .kind = kind, .name = must(strdup(name))};
    list_append(&self->writes, write);
}

void update_erase_job(update *self, uint64_t job) {
    update_write *write = must_allocate(1, sizeof *write);
    write->job = job;
    list_append(&self->writes, write);
}

void update_note(update *self, char *line) {
    list_append(&self->notes, line);
}

static void free_message(void *item) {
    update_message *message = item;
    free(message->reply.data);
    free(message);
}

static void free_write(void *item) {
    update_write *write = item;
    free(write->name);
    free(write->record.data);
    free(write);
}

void update_clear(update *self) {
    list_clear(&self->messages, free_message);
    list_clear(&self->writes, free_write);
    list_clear(&self->notes, free);
}
