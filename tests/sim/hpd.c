/* The shell around the core: a disk that is a list, and a clock that ticks. */
#include "hpd.h"

#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "faults.h"
#include "network.h"
#include "referee.h"

static const double TICK_SECONDS = 0.1;
static const uint64_t IDENTITY_STRIDE = 1000;

static void destroy_row(void *row_pointer) {
    update_write *row = row_pointer;
    free(row->name);
    free(row->record.data);
    free(row);
}

/* Applies a write to the disk, and takes over its contents. */
static void store(hpd *self, update_write *write) {
    for (size_t i = self->disk.count; i-- > 0;) {
        update_write *row = self->disk.items[i];
        if (row->job != write->job ||
            (write->name && (row->kind != write->kind || strcmp(row->name, write->name) != 0)))
            continue;
        destroy_row(row);
        list_remove(&self->disk, i, 1);
    }
    if (!write->record.data)
        return;
    update_write *row = must_allocate(1, sizeof *row);
    *row = *write;
    *write = (update_write){0};
    list_append(&self->disk, row);
}

static void restore(world *w, bool takes_jobs) {
    for (size_t i = 0; i < w->daemon.disk.count; i++) {
        const update_write *row = w->daemon.disk.items[i];
        if ((row->kind == HPD__RECORD__BODY_JOB) != takes_jobs)
            continue;
        Hpd__Record *record =
            must(wire_unpack(&hpd__record__descriptor, row->record.data, row->record.size));
        failure why;
        if (!core_restore(w->daemon.core, row->job, record, &why))
            referee_fail(w, "hpd cannot read its own state: %s", why.text);
        wire_free(record);
    }
}

static void start(world *w) {
    hpd *self = &w->daemon;
    world_trace(w, "hpd starts");
    self->identity += IDENTITY_STRIDE;
    self->core = core_create(
        &(core_config){
            .epoch = ++self->epoch, .pid = 1, .lease = LEASE, .identity = self->identity},
        w->now);
    restore(w, true);
    restore(w, false);
}

void hpd_step(world *w, const core_event *event) {
    update out = {0};
    core_handle_event(w->daemon.core, event, w->now, &out);
    for (size_t i = 0; i < out.notes.count; i++)
        world_trace(w, "hpd: %s", (const char *)out.notes.items[i]);
    for (size_t i = 0; i < out.writes.count; i++)
        store(&w->daemon, out.writes.items[i]);
    bool has_committed = false;
    for (size_t i = 0; i < out.messages.count; i++) {
        update_message *message = out.messages.items[i];
        Hpd__Reply *reply =
            must(wire_unpack(&hpd__reply__descriptor, message->reply.data, message->reply.size));
        has_committed |= referee_see_reply(w, reply);
        wire_free(reply);
        network_send_reply(w, message->peer, message->reply);
        message->reply = (packed){0};
    }
    update_clear(&out);
    if (has_committed)
        faults_consider_commit(w);
}

void hpd_run(world *w) {
    hpd *self = &w->daemon;
    if (!self->core && w->now >= self->starts_at)
        start(w);
    if (!self->core || self->frozen_until > w->now)
        return;
    if (w->now >= self->ticks_at) {
        self->ticks_at = w->now + TICK_SECONDS;
        hpd_step(w, &(core_event){.kind = CORE_TICK});
    }
    network_deliver(w);
}

void hpd_crash(world *w, bool loses_disk) {
    hpd *self = &w->daemon;
    core_destroy(self->core);
    self->core = NULL;
    self->frozen_until = 0;
    for (size_t i = 0; i < w->channels.count; i++)
        channel_break(w, w->channels.items[i]);
    if (!loses_disk)
        return;
    list_clear(&self->disk, destroy_row);
    self->epoch = 0;
}

void hpd_destroy(world *w) {
    core_destroy(w->daemon.core);
    list_clear(&w->daemon.disk, destroy_row);
}

Hpd__Job *hpd_describe_job(world *w) {
    Hpd__Query query = HPD__QUERY__INIT;
    query.kind = HPD__QUERY__KIND__WORKERS;
    query.job = (char *)JOB_NAME;
    Hpd__Report *report =
        core_report(w->daemon.core, &(principal){.name = "", .is_admin = true}, &query, w->now);
    Hpd__Job *job = report->n_jobs > 0 ? wire_copy(&report->jobs[0]->base) : NULL;
    wire_free(report);
    return job;
}
