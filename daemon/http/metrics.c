/* Writes /metrics: hpd's totals for everyone, and the live jobs that the caller may read. */
#include "daemon/http/metrics.h"

#include <math.h>
#include <stdio.h>
#include <uv.h>

#include "common/program/must.h"
#include "common/report/describe.h"

static void begin_family(FILE *out, const char *name, const char *type, const char *help) {
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void end_sample(FILE *out, double value) {
    if (isinf(value))
        fputs(value > 0 ? " +Inf\n" : " -Inf\n", out);
    else
        fprintf(out, " %s\n", isnan(value) ? "NaN" : phrase_number(value).text);
}

static void write_single(FILE *out, const char *name, const char *type, const char *help,
                         double value) {
    begin_family(out, name, type, help);
    fputs(name, out);
    end_sample(out, value);
}

/* Only quotes and backslashes need escaping, as names have no line breaks. */
static void write_label(FILE *out, const char *label, const char *value) {
    fprintf(out, "%s=\"", label);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            putc('\\', out);
        putc(*value, out);
    }
    putc('"', out);
}

static double resident_bytes(void) {
    size_t bytes;
    return uv_resident_set_memory(&bytes) == 0 ? (double)bytes : NAN;
}

static void write_daemon(FILE *out, const Hpd__Daemon *daemon, const router *connections) {
    begin_family(out, "hpd_build_info", "gauge", "The version of hpd.");
    fprintf(out, "hpd_build_info{version=\"%s\"} 1\n", daemon->version);
    write_single(out, "process_start_time_seconds", "gauge", "When hpd started.", daemon->started);
    write_single(out, "process_resident_memory_bytes", "gauge", "The memory that hpd takes.",
                 resident_bytes());
    write_single(out, "hpd_connections", "gauge", "Open connections of clients.",
                 (double)router_count_connections(connections));
    write_single(out, "hpd_jobs", "gauge", "Live jobs.", daemon->live_jobs);
    write_single(out, "hpd_workers", "gauge", "Workers in live jobs.", daemon->workers);
    write_single(out, "hpd_steps_total", "counter", "Steps committed.", (double)daemon->steps);
    begin_family(out, "hpd_events_total", "counter",
                 "What has happened to jobs, as in hpctl events.");
    for (size_t kind = 0; kind < daemon->n_event_counts; kind++) {
        fprintf(out, "hpd_events_total{kind=\"%s\"}",
                report_name_of(&hpd__event__kind__descriptor, (int)kind).text);
        end_sample(out, (double)daemon->event_counts[kind]);
    }
}

/* Prometheus takes the label `job` for itself. The braces are left open. */
static void begin_job_sample(FILE *out, const char *family, const Hpd__Job *job) {
    fprintf(out, "%s{", family);
    write_label(out, "name", job->name);
    putc(',', out);
    write_label(out, "owner", job->owner);
}

static const struct {
    const char *name;
    const char *help;
} JOB_GAUGES[] = {
    {"hpd_job_workers", "Workers that the job has now."},
    {"hpd_job_world_size", "Workers that it was started for."},
    {"hpd_job_step", "Its last committed step. A rollback lowers it."},
    {"hpd_job_loss", "The loss of that step."},
    {"hpd_job_steps_per_second", "Over the last seconds."},
    {"hpd_job_targets_per_second", "Tokens or samples, over the last seconds."},
    {"hpd_job_wait_ratio", "The share of its workers' time that goes to waiting."},
};

static double read_job_gauge(const Hpd__Job *job, size_t gauge) {
    const double values[COUNT_OF(JOB_GAUGES)] = {
        job->workers,          job->world_size,         (double)job->steps_done, job->loss,
        job->steps_per_second, job->targets_per_second, job->wait_share};
    return values[gauge];
}

static const Hpd__Job *job_of(const list *reports, size_t index) {
    return ((const Hpd__Report *)reports->items[index])->jobs[0];
}

static void write_jobs(FILE *out, const list *reports) {
    begin_family(out, "hpd_job_state", "gauge", "1 for the state that the job is in.");
    for (size_t i = 0; i < reports->count; i++) {
        begin_job_sample(out, "hpd_job_state", job_of(reports, i));
        fprintf(out, ",state=\"%s\"} 1\n", report_job_state(job_of(reports, i)).text);
    }
    for (size_t gauge = 0; gauge < COUNT_OF(JOB_GAUGES); gauge++) {
        begin_family(out, JOB_GAUGES[gauge].name, "gauge", JOB_GAUGES[gauge].help);
        for (size_t i = 0; i < reports->count; i++) {
            begin_job_sample(out, JOB_GAUGES[gauge].name, job_of(reports, i));
            putc('}', out);
            end_sample(out, read_job_gauge(job_of(reports, i), gauge));
        }
    }
}

static void write_rank_seconds(FILE *out, const Hpd__Job *job, uint32_t rank, const char *activity,
                               double seconds) {
    begin_job_sample(out, "hpd_rank_seconds_total", job);
    fprintf(out, ",rank=\"%u\",activity=\"%s\"}", rank, activity);
    end_sample(out, seconds);
}

static void write_ranks(FILE *out, const list *reports) {
    begin_family(out, "hpd_rank_seconds_total", "counter", "A rank's time in steps.");
    for (size_t i = 0; i < reports->count; i++) {
        const Hpd__Report *report = reports->items[i];
        for (size_t rank = 0; rank < report->n_timings; rank++) {
            const Hpd__RankTiming *timing = report->timings[rank];
            write_rank_seconds(out, report->jobs[0], timing->rank, "compute",
                               timing->compute_seconds);
            write_rank_seconds(out, report->jobs[0], timing->rank, "wait", timing->wait_seconds);
        }
    }
}

http_response metrics_get(const http_request *request) {
    Hpd__Report *all = http_request_query(request, HPD__QUERY__KIND__JOBS, 0);
    list live = {0};
    for (size_t i = 0; i < all->n_jobs; i++)
        if (report_job_is_live(all->jobs[i]))
            list_append(&live,
                        http_request_query(request, HPD__QUERY__KIND__WORKERS, all->jobs[i]->id));
    char *text = NULL;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    write_daemon(out, all->daemon, request->router);
    write_jobs(out, &live);
    write_ranks(out, &live);
    fclose(out);
    list_clear(&live, wire_free);
    wire_free(all);
    return (http_response){
        .status = HTTP_OK, .type = "text/plain; version=0.0.4; charset=utf-8", .text = must(text)};
}
