/* The table of query commands, and the rows for daemons, jobs, workers and layouts. */
#include "hpctl/query/views.h"

#include <inttypes.h>
#include <string.h>

#include "common/clock.h"
#include "common/dtype.h"
#include "common/layout/layout.h"
#include "hpctl/query/drawings.h"
#include "hpctl/query/events.h"
#include "hpctl/query/why.h"

static void status_rows(table *out, const char *address, const Hpd__Report *report) {
    table_add(out, "%s", address);
    table_add(out, "%s", report->daemon->version);
    table_add(out, "%u", report->daemon->pid);
    table_add(out, "%s", phrase_duration(clock_unix() - report->daemon->started).text);
    table_add(out, "%u", report->daemon->live_jobs);
    table_add(out, "%u", report->daemon->workers);
}

static void job_rows(table *out, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_jobs; i++) {
        const Hpd__Job *job = report->jobs[i];
        table_add(out, "%s", job->name);
        table_add(out, "%s", report_job_state(job).text);
        table_add(out, "%u/%u", job->workers, job->world_size);
        table_add(out, "%s", *report_job_route(job) ? report_job_route(job) : "-");
        table_add(out, "%" PRIu64, job->steps_done);
        table_add(out, "%s", report_job_loss(job).text);
        table_add(
            out, "%s",
            phrase_duration((job->ended > 0 ? job->ended : clock_unix()) - job->created).text);
        table_add(out, "%s", job->owner);
        table_add(out, "%s", report_job_is_live(job) ? report_job_shortage(job) : job->failure);
    }
}

/* As in "cuda:1 (NVIDIA H100 PCIe, 79.1 GiB)". */
static phrase describe_device(const Hpd__Worker *worker) {
    if (!*worker->device)
        return phrase_format("%s", report_worker_device(worker));
    return phrase_format("%s (%s, %s)", worker->device, worker->device_model,
                         phrase_bytes((double)worker->device_memory).text);
}

static void worker_rows(table *out, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_workers; i++) {
        const Hpd__Worker *worker = report->workers[i];
        table_add(out, "%u", worker->rank);
        table_add(out, "%s", report_name_of(&hpd__worker__state__descriptor, worker->state).text);
        table_add(out, "%s",
                  *report_worker_role(report, worker) ? report_worker_role(report, worker) : "-");
        table_add(out, "%s", worker->pid ? worker->host : "-");
        table_add(out, "%s", worker->pid ? phrase_format("%u", worker->pid).text : "-");
        table_add(out, "%s", worker->pid ? worker->kernels : "-");
        table_add(out, "%s", *worker->endpoint ? worker->endpoint : "-");
        table_add(out, "%s", *worker->fate ? worker->fate : "-");
        table_add(out, "%s", worker->pid ? describe_device(worker).text : "-");
    }
}

static phrase describe_shares(const Hpd__Layout *layout, const Hpd__Mesh *mesh) {
    int64_t most = 0;
    int64_t least = INT64_MAX;
    for (size_t position = 0; position < mesh->n_ranks; position++) {
        int64_t bytes = layout_bytes_at(layout, mesh, position);
        most = max_i64(most, bytes);
        least = min_i64(least, bytes);
    }
    return least == most ? phrase_bytes((double)most)
                         : phrase_format("%s to %s", phrase_bytes((double)least).text,
                                         phrase_bytes((double)most).text);
}

static void layout_rows(table *out, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_layouts; i++) {
        const Hpd__Layout *layout = report->layouts[i];
        table_add(out, "%s", layout->name);
        table_add(out, "%s", phrase_shape(layout->shape, layout->n_shape).text);
        table_add(out, "%s", dtype_name(layout->dtype));
        table_add(out, "%s", phrase_bytes((double)layout_bytes(layout)).text);
        const Hpd__Mesh *mesh = report_find_mesh(report, layout);
        table_add(out, "%s", mesh ? describe_shares(layout, mesh).text : "-");
        table_add(out, "%s", layout->mesh);
        table_add(out, "%s", mesh ? layout_describe_by_axes(layout, mesh).text : "-");
        table_add(out, "%" PRIu64, layout->version);
    }
}

static const view VIEWS[] = {
    {.command = "status",
     .about = "Shows the daemons, with their live jobs and workers.",
     .kind = HPD__QUERY__KIND__STATUS,
     .headings = "DAEMON VERSION PID UP JOBS WORKERS",
     .add_rows = status_rows,
     .add_objects = report_add_daemon},
    {.command = "jobs",
     .about = "Lists live and recent jobs.",
     .kind = HPD__QUERY__KIND__JOBS,
     .headings = "JOB STATE WORKERS ROUTE STEPS LOSS TIME OWNER TROUBLE",
     .add_rows = job_rows,
     .add_objects = report_add_jobs},
    {.command = "workers",
     .about = "Lists a job's workers.",
     .kind = HPD__QUERY__KIND__WORKERS,
     .headings = "RANK STATE ROLE HOST PID KERNELS ENDPOINT FATE DEVICE",
     .add_rows = worker_rows,
     .add_objects = report_add_workers},
    {.command = "mesh",
     .about = "Draws a job's meshes, with the rank and host at each place.",
     .kind = HPD__QUERY__KIND__MESHES,
     .headings = "",

     .add_objects = report_add_meshes,
     .draw = draw_meshes},
    {.command = "layouts",
     .about = "Lists the tensors that a job has registered, or draws who holds what of one.",
     .kind = HPD__QUERY__KIND__LAYOUTS,
     .headings = "NAME SHAPE DTYPE SIZE PER-RANK MESH LAYOUT VERSION",
     .add_rows = layout_rows,
     .add_objects = report_add_layouts,
     .draw = draw_layout},
    {.command = "why",
     .about = "Shows who waits for whom, and how long each rank has kept the others waiting.",
     .kind = HPD__QUERY__KIND__WAITS,
     .headings = "RANK IN WAITS-FOR SINCE DELAY-CAUSED REMARKS",
     .add_rows = why_rows,
     .add_objects = report_add_waits},
    {.command = "events",
     .about = "Lists what has happened to a job, or to all, and what each failure has cost.",
     .kind = HPD__QUERY__KIND__EVENTS,
     .headings = EVENT_HEADINGS,
     .add_rows = event_rows,
     .add_objects = report_add_events},
};

const view *view_find(const char *command) {
    for (size_t i = 0; i < COUNT_OF(VIEWS); i++)
        if (strcmp(VIEWS[i].command, command) == 0)
            return &VIEWS[i];
    return NULL;
}
