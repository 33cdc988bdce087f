/* Builds the Report that answers a Query, from the jobs that the caller may read. */
#include "daemon/core/query.h"

#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "daemon/core/recovery/waits.h"
#include "daemon/core/state/access.h"
#include "daemon/core/state/throughput.h"

enum { MOST_EVENTS_OF_ALL_JOBS = 1000 };

/* A report that borrows from the core. It points into itself, so it must not move. */
typedef struct report_builder {
    const core *core;
    const principal *caller;
    const Hpd__Query *query;
    Hpd__Report report;
    Hpd__Daemon daemon;
    Hpd__Job *jobs; /* shallow copies */
} report_builder;

static void add_daemon(report_builder *self) {
    const core *state = self->core;
    Hpd__Daemon *daemon = &self->daemon;
    hpd__daemon__init(daemon);
    daemon->version = HP_VERSION;
    daemon->pid = state->config.pid;
    daemon->epoch = state->config.epoch;
    daemon->started = state->config.unix_origin + state->started_at;
    daemon->caller = (char *)self->caller->name;
    daemon->is_admin = self->caller->is_admin;
    daemon->steps = state->steps;
    daemon->event_counts = (uint64_t *)state->event_counts;
    daemon->n_event_counts = COUNT_OF(state->event_counts);
    for (size_t i = 0; i < state->jobs.count; i++) {
        const core_job *each = state->jobs.items[i];
        daemon->live_jobs += job_is_live(each);
        daemon->workers += job_is_live(each) ? job_count(each, worker_is_present) : 0;
    }
    self->report.daemon = daemon;
}

static void add_job(report_builder *self, const core_job *job) {
    Hpd__Job *copy = &self->jobs[self->report.n_jobs];
    *copy = job->info;
    copy->workers = job_count(job, worker_is_present);
    throughput_describe(self->core, job, copy);
    self->report.jobs[self->report.n_jobs++] = copy;
}

static void add_workers(Hpd__Report *report, const core_job *job) {
    report->workers = job_list_members(job);
    report->n_workers = job->info.world_size;
    report->timings = must_allocate(job->info.world_size, sizeof(Hpd__RankTiming *));
    FOR_EACH_WORKER (each, job)
        report->timings[report->n_timings++] = &each->timing;
}

static void add_meshes(Hpd__Report *report, const list *records) {
    report->meshes = must_allocate(records->count, sizeof(Hpd__Mesh *));
    for (size_t i = 0; i < records->count; i++)
        report->meshes[report->n_meshes++] = ((Hpd__Record *)records->items[i])->mesh;
}

static void add_layouts(report_builder *self, const list *records) {
    Hpd__Report *report = &self->report;
    const char *only = self->query->layout;
    size_t most = self->query->most > 0 ? self->query->most : records->count;
    report->layout_count = (uint32_t)records->count;
    report->layouts = must_allocate(records->count, sizeof(Hpd__Layout *));
    for (size_t i = 0; i < records->count && report->n_layouts < most; i++)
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

/* Adds the events of one job, or with NULL the latest of all jobs that the caller may read. */
static void add_events(report_builder *self, const core_job *only) {
    list found = {0};
    for (size_t i = 0; i < self->core->jobs.count; i++) {
        const core_job *each = self->core->jobs.items[i];
        bool is_wanted = only ? each == only : access_may_read(self->caller, each);
        for (size_t k = 0; is_wanted && k < each->events.count; k++)
            list_append(&found, each->events.items[k]);
    }
    if (!only && found.count > 0)
        qsort(found.items, found.count, sizeof *found.items, compare_times);
    size_t most = only ? found.count : MOST_EVENTS_OF_ALL_JOBS;
    if (self->query->most > 0)
        most = self->query->most;
    if (found.count > most)
        list_remove(&found, 0, found.count - most);
    self->report.events = (Hpd__Event **)found.items;
    self->report.n_events = found.count;
}

static bool asks_for(const report_builder *self, Hpd__Query__Kind kind) {
    return self->query->kind == kind || self->query->kind == HPD__QUERY__KIND__OVERVIEW;
}

static void add_details(report_builder *self, core_job *job) {
    Hpd__Report *report = &self->report;
    add_job(self, job);
    add_workers(report, job);
    if (asks_for(self, HPD__QUERY__KIND__EVENTS))
        add_events(self, job);
    if (asks_for(self, HPD__QUERY__KIND__WAITS))
        waits_fill_report(self->core, job, report);
    if (asks_for(self, HPD__QUERY__KIND__MESHES) || asks_for(self, HPD__QUERY__KIND__LAYOUTS))
        add_meshes(report, &job->meshes.records);
    if (asks_for(self, HPD__QUERY__KIND__LAYOUTS))
        add_layouts(self, &job->layouts.records);
    if (asks_for(self, HPD__QUERY__KIND__OVERVIEW)) {
        report->samples = (Hpd__Sample **)job->throughput.samples.items;
        report->n_samples = job->throughput.samples.count;
    }
}

static core_job *find_asked(const report_builder *self) {
    if (self->query->job_id == 0)
        return access_find_readable(self->core, self->caller, self->query->job);
    core_job *found = job_by_id(self->core, self->query->job_id);
    return found && access_may_read(self->caller, found) ? found : NULL;
}

static void fill(report_builder *self) {
    const list *jobs = &self->core->jobs;
    const Hpd__Query *query = self->query;
    hpd__report__init(&self->report);
    add_daemon(self);
    if (query->kind == HPD__QUERY__KIND__STATUS)
        return;
    size_t most_jobs = query->kind == HPD__QUERY__KIND__JOBS ? jobs->count : 1;
    self->jobs = must_allocate(most_jobs, sizeof *self->jobs);
    self->report.jobs = must_allocate(most_jobs, sizeof(Hpd__Job *));
    core_job *job = find_asked(self);
    if (query->kind == HPD__QUERY__KIND__JOBS) {
        for (size_t i = 0; i < jobs->count; i++)
            if (access_may_read(self->caller, jobs->items[i]))
                add_job(self, jobs->items[i]);
    } else if (job) {
        add_details(self, job);
    } else if (query->kind == HPD__QUERY__KIND__EVENTS && !*query->job && query->job_id == 0) {
        add_events(self, NULL);
    }
}

static void clear(report_builder *self) {
    Hpd__Report *report = &self->report;
    free(self->jobs);
    free(report->jobs);
    free(report->workers);
    free(report->timings);
    free(report->meshes);
    free(report->layouts);
    free(report->events);
    waits_clear_report(report);
}

bool query_handle_query(core_rpc *rpc) {
    report_builder answer = {
        .core = rpc->core, .caller = rpc->caller, .query = rpc->request->query};
    if (!protobuf_c_enum_descriptor_get_value(&hpd__query__kind__descriptor, answer.query->kind))
        return FAIL(&rpc->why, "hpd %s does not know this query", HP_VERSION);
    fill(&answer);
    update_send(rpc->core->out, rpc->peer, rpc->request->id,
                WIRE_REPLY(REPORT, report, &answer.report));
    clear(&answer);
    return true;
}

Hpd__Report *query_report(const core *self, const principal *caller, const Hpd__Query *query) {
    report_builder answer = {.core = self, .caller = caller, .query = query};
    fill(&answer);
    Hpd__Report *copy = must(wire_copy(&answer.report.base));
    clear(&answer);
    return copy;
}
