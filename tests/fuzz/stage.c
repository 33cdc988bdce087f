/* Stands in for hpd's server and router, so that a fuzzer can drive the core and the broker. */
#include "stage.h"

#include <string.h>

#include "common/program/must.h"
#include "common/report/json.h"
#include "fuzz.h"

enum { LEASE = 2, IDENTITY_STRIDE = 1000, BROKER_BYTES = 1 << 20 };

/* Turns a report into JSON, as hpctl and the page do. */
static void render(const Hpd__Report *report) {
    static report_lister *const LISTERS[] = {
        report_add_daemon, report_add_jobs,    report_add_workers, report_add_waits,
        report_add_meshes, report_add_layouts, report_add_events,  report_add_samples};
    json_t *all = json_array();
    for (size_t i = 0; i < (report->n_jobs > 0 ? COUNT_OF(LISTERS) : 2); i++)
        LISTERS[i](all, report);
    json_decref(all);
}

static void take_decision(stage_client *client, const Hpd__Decision *decision) {
    client->commits = decision ? decision->number : 0;
    client->steps_done = decision ? decision->steps_done : 0;
}

void router_send(router *self, peer_id peer, packed header, zmq_msg_t *payload) {
    (void)payload;
    REQUIRE(peer >= 1 && peer <= STAGE_CLIENTS, "");
    stage_client *client = &((stage *)self)->clients[peer - 1];
    Hpd__Reply *reply = wire_unpack(&hpd__reply__descriptor, header.data, header.size);
    REQUIRE(reply, "a client cannot read hpd's reply");
    if (reply->body_case == HPD__REPLY__BODY_JOINED)
        client->rank_slot = *reply->joined->rank_slot;
    if (reply->body_case == HPD__REPLY__BODY_GENERATION) {
        client->generation = *reply->generation->id;
        take_decision(client, reply->generation->last_commit);
    }
    if (reply->body_case == HPD__REPLY__BODY_DECISION)
        take_decision(client, reply->decision);
    if (reply->body_case == HPD__REPLY__BODY_REPORT)
        render(reply->report);
    wire_free(reply);
}

void router_refuse(router *self, peer_id peer, uint64_t request_id, const char *reason) {
    (void)self;
    (void)peer;
    (void)request_id;
    REQUIRE(*reason, "");
}

void stage_step(stage *self, const core_event *event) {
    update out = {0};
    core_handle_event(self->core, event, self->now, &out);
    for (size_t i = 0; i < out.messages.count; i++) {
        const update_message *message = out.messages.items[i];
        router_send((router *)self, message->peer, message->reply, NULL);
    }
    for (size_t i = 0; i < out.writes.count; i++)
        list_append(&self->writes, out.writes.items[i]);
    out.writes.count = 0;
    update_clear(&out);
}

static void on_fault(void *user, uint64_t job, const char *reason) {
    stage_step(user, &(core_event){.kind = CORE_FAULT, .job = job, .reason = reason});
}

static bool is_stored(const stage *self, size_t index) {
    const update_write *write = self->writes.items[index];
    for (size_t i = index + 1; write->record.data && i < self->writes.count; i++) {
        const update_write *later = self->writes.items[i];
        if (later->job == write->job &&
            (!later->name || (later->kind == write->kind && strcmp(later->name, write->name) == 0)))
            return false;
    }
    return write->record.data != NULL;
}

static void restore(stage *self, Hpd__Record__BodyCase kind) {
    for (size_t i = 0; i < self->writes.count; i++) {
        const update_write *write = self->writes.items[i];
        if (write->kind != kind || !is_stored(self, i))
            continue;
        failure why = {"a record cannot be unpacked"};
        Hpd__Record *record =
            wire_unpack(&hpd__record__descriptor, write->record.data, write->record.size);
        REQUIRE(record && core_restore(self->core, write->job, record, &why), why.text);
        wire_free(record);
    }
}

static void forget_writes(stage *self) {
    update_clear(&(update){.writes = self->writes});
    self->writes = (list){0};
    self->epoch = 0;
}

void stage_restart(stage *self, bool loses_state) {
    broker_destroy(self->broker);
    core_destroy(self->core);
    if (loses_state)
        forget_writes(self);
    self->identity += IDENTITY_STRIDE;
    self->core = core_create(
        &(core_config){
            .epoch = ++self->epoch, .pid = 1, .lease = LEASE, .identity = self->identity},
        self->now);
    /* The limits are low, so that they are reached. */
    core_set_limits(self->core, &(core_limits){.max_jobs = 4,
                                               .max_jobs_per_user = 3,
                                               .max_workers = 64,
                                               .max_workers_per_user = 48,
                                               .max_world_size = 16,
                                               .max_layouts = 4,
                                               .keep_jobs = 2,
                                               .keep_events = 8,
                                               .keep_days = 1});
    self->broker = broker_create(&(broker_config){.core = self->core,
                                                  .router = (router *)self,
                                                  .memory_per_job = BROKER_BYTES,
                                                  .on_fault = on_fault,
                                                  .user = self});
    for (int kind = HPD__RECORD__BODY_JOB; kind <= HPD__RECORD__BODY_EVENT; kind++)
        restore(self, kind);
}

void stage_open(stage *self) {
    *self = (stage){.now = 1};
    for (int i = 0; i < STAGE_CLIENTS; i++)
        self->clients[i] = (stage_client){.rank_slot = HPD__RANK_SLOT__INIT,
                                          .generation = HPD__GENERATION_ID__INIT};
    stage_restart(self, true);
}

void stage_close(stage *self) {
    broker_destroy(self->broker);
    core_destroy(self->core);
    forget_writes(self);
}
