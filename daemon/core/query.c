/* Answers hpctl's questions. */
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"
#include "daemon/core/waits.h"

static void report_job(Hpd__Report *report, job *listed) {
    listed->info.workers = job_count(listed, worker_is_present);
    report->jobs[report->n_jobs++] = &listed->info;
}

static void report_meshes(Hpd__Report *report, const list *records) {
    report->meshes = must_allocate(records->count, sizeof(Hpd__Mesh *));
    for (size_t i = 0; i < records->count; i++)
        report->meshes[report->n_meshes++] = ((Hpd__Record *)records->items[i])->mesh;
}

static void report_layouts(Hpd__Report *report, const list *records, const char *only) {
    report->layouts = must_allocate(records->count, sizeof(Hpd__Layout *));
    for (size_t i = 0; i < records->count; i++)
        if (!*only || strcmp(only, catalog_record_name(records->items[i])) == 0)
            report->layouts[report->n_layouts++] = ((Hpd__Record *)records->items[i])->layout;
}

static int compare_times(const void *a, const void *b) {
    const Hpd__Event *first = *(Hpd__Event *const *)a;
    const Hpd__Event *second = *(Hpd__Event *const *)b;
    if (first->time != second->time)
        return first->time < second->time ? -1 : 1;
    return (first->serial > second->serial) - (first->serial < second->serial);
}

/* Of one job, or with NULL the latest of all. */
static void report_events(const core *self, const job *only, Hpd__Report *report) {
    list found = {0};
    for (size_t i = 0; i < self->jobs.count; i++) {
        const job *each = self->jobs.items[i];
        for (size_t k = 0; (!only || each == only) && k < each->events.count; k++)
            list_append(&found, each->events.items[k]);
    }
    if (!only && found.count > 0)
        qsort(found.items, found.count, sizeof *found.items, compare_times);
    if (found.count > MAX_EVENTS)
        list_remove(&found, 0, found.count - MAX_EVENTS);
    report->events = (Hpd__Event **)found.items;
    report->n_events = found.count;
}

static void fill_report(const core *self, const Hpd__Query *query, Hpd__Report *report) {
    report->jobs = must_allocate(self->jobs.count, sizeof(Hpd__Job *));
    if (query->kind == HPD__QUERY__KIND__JOBS) {
        for (size_t i = 0; i < self->jobs.count; i++)
            report_job(report, self->jobs.items[i]);
        return;
    }
    if (query->kind == HPD__QUERY__KIND__EVENTS && !*query->job)
        report_events(self, NULL, report);
    job *asked = job_by_name(self, query->job);
    if (!asked)
        return;
    report_job(report, asked);
    report->workers = job_list_members(asked);
    report->n_workers = asked->info.world_size;
    if (query->kind == HPD__QUERY__KIND__EVENTS)
        report_events(self, asked, report);
    if (query->kind == HPD__QUERY__KIND__WAITS)
        waits_fill_report(self, asked, report);
    if (query->kind == HPD__QUERY__KIND__MESHES || query->kind == HPD__QUERY__KIND__LAYOUTS)
        report_meshes(report, &asked->meshes.records);
    if (query->kind == HPD__QUERY__KIND__LAYOUTS)
        report_layouts(report, &asked->layouts.records, query->layout);
}

bool query_answer(call *from) {
    const core *self = from->core;
    const Hpd__Query *query = from->request->query;
    if (!protobuf_c_enum_descriptor_get_value(&hpd__query__kind__descriptor, query->kind))
        return FAIL(&from->why, "hpd %s does not know this query", HP_VERSION);
    Hpd__Daemon daemon = HPD__DAEMON__INIT;
    daemon.version = HP_VERSION;
    daemon.pid = self->config.pid;
    daemon.epoch = self->config.epoch;
    daemon.started = self->config.unix_origin + self->started_at;
    Hpd__Report report = HPD__REPORT__INIT;
    report.daemon = &daemon;
    fill_report(self, query, &report);
    update_send(self->out, from->peer, from->request->id, WIRE_REPLY(REPORT, report, &report));
    free(report.jobs);
    free(report.workers);
    free(report.meshes);
    free(report.layouts);
    free(report.events);
    waits_clear_report(&report);
    return true;
}
