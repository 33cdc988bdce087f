/* Presents daemons, jobs, workers, meshes and layouts. */
#include "hpctl/views.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/dtype.h"
#include "common/layout.h"
#include "common/route.h"
#include "common/wire.h"
#include "hpctl/drawings.h"
#include "hpctl/events.h"
#include "hpctl/why.h"

phrase view_name_of(const ProtobufCEnumDescriptor *kinds, int kind) {
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(kinds, kind);
    phrase name = phrase_format("%s", known ? known->name : "unknown");
    for (char *letter = name.text; *letter; letter++)
        *letter = (char)tolower(*letter);
    return name;
}

static json_t *text_or_null(const char *text) {
    return *text ? json_string(text) : json_null();
}

static json_t *number_or_null(bool is_known, double number) {
    return is_known && isfinite(number) ? json_real(number) : json_null();
}

typedef struct load {
    int jobs;
    int workers;
} load;

static load live_load(const Hpd__Report *report) {
    load total = {0};
    for (size_t i = 0; i < report->n_jobs; i++) {
        total.jobs += report->jobs[i]->state <= HPD__JOB__STATE__RUNNING;
        total.workers += (int)report->jobs[i]->workers;
    }
    return total;
}

static void status_rows(table *out, const char *address, const Hpd__Report *report) {
    table_add(out, "%s", address);
    table_add(out, "%s", report->daemon->version);
    table_add(out, "%u", report->daemon->pid);
    table_add(out, "%s", phrase_duration(clock_unix() - report->daemon->started).text);
    table_add(out, "%d", live_load(report).jobs);
    table_add(out, "%d", live_load(report).workers);
}

static void status_objects(json_t *array, const char *address, const Hpd__Report *report) {
    const Hpd__Daemon *daemon = report->daemon;
    json_array_append_new(array,
                          json_pack("{ss ss si sI sf si si}", "daemon", address, "version",
                                    daemon->version, "pid", daemon->pid, "epoch",
                                    (json_int_t)daemon->epoch, "started", daemon->started, "jobs",
                                    live_load(report).jobs, "workers", live_load(report).workers));
}

/* hpd stores nothing on a step's path, so a restart loses how far a live job had come. */
static bool has_known_progress(const Hpd__Job *job) {
    return job->state != HPD__JOB__STATE__FAILED || job->ended > 0;
}

/* Empty if it has none, or none yet. */
static const char *describe_route(const Hpd__Job *job) {
    if (job->route == HPD__ROUTE__AUTO || job->world_size == 1)
        return "";
    return job->route == HPD__ROUTE__DIRECT && job->shares_memory ? "shm+direct"
                                                                  : route_name(job->route);
}

static phrase describe_state(const Hpd__Job *job) {
    if (job->state == HPD__JOB__STATE__RUNNING && *job->shortage)
        return (phrase){"waiting"};
    if (job->state == HPD__JOB__STATE__RUNNING && job->is_paused)
        return (phrase){"paused"};
    if (job->state == HPD__JOB__STATE__FINISHED && job->is_stopped)
        return (phrase){"stopped"};
    return view_name_of(&hpd__job__state__descriptor, job->state);
}

/* Of one that has joined a running job. */
static const char *describe_role(const Hpd__Report *report, const Hpd__Worker *worker) {
    if (worker->state != HPD__WORKER__STATE__JOINED || report->n_jobs == 0 ||
        report->jobs[0]->state != HPD__JOB__STATE__RUNNING)
        return "";
    if (worker->is_draining)
        return "draining";
    return worker->role == HPD__WORKER__ROLE__CREW ? "crew" : "standby";
}

static void job_rows(table *out, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_jobs; i++) {
        const Hpd__Job *job = report->jobs[i];
        table_add(out, "%s", job->name);
        table_add(out, "%s", describe_state(job).text);
        table_add(out, "%u/%u", job->workers, job->world_size);
        table_add(out, "%s", *describe_route(job) ? describe_route(job) : "-");
        table_add(out, "%s",
                  has_known_progress(job) ? phrase_format("%" PRIu64, job->steps_done).text : "-");
        table_add(out, "%s", job->steps_done > 0 ? phrase_format("%.4f", job->loss).text : "-");
        table_add(out, "%s",
                  !has_known_progress(job)
                      ? "-"
                      : phrase_duration((job->ended > 0 ? job->ended : clock_unix()) - job->created)
                            .text);
        table_add(out, "%s", job->state == HPD__JOB__STATE__RUNNING ? job->shortage : job->failure);
    }
}

static void job_objects(json_t *array, const char *address, const Hpd__Report *report) {
    for (size_t i = 0; i < report->n_jobs; i++) {
        const Hpd__Job *job = report->jobs[i];
        const Hpd__GenerationId *generation = job->generation;
        json_array_append_new(
            array,
            json_pack(
                "{ss sI ss ss si si so so so sf so so so so}", "name", job->name, "id",
                (json_int_t)job->id, "daemon", address, "state", describe_state(job).text,
                "workers", job->workers, "world_size", job->world_size, "generation",
                generation ? json_pack("[II]", (json_int_t)generation->epoch,
                                       (json_int_t)generation->counter)
                           : json_null(),
                "steps_done",
                has_known_progress(job) ? json_integer((json_int_t)job->steps_done) : json_null(),
                "loss", number_or_null(job->steps_done > 0, job->loss), "created", job->created,
                "ended", number_or_null(job->ended > 0, job->ended), "failure",
                text_or_null(job->failure), "route", text_or_null(describe_route(job)), "shortage",
                text_or_null(job->state == HPD__JOB__STATE__RUNNING ? job->shortage : "")));
    }
}

static void worker_rows(table *out, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_workers; i++) {
        const Hpd__Worker *worker = report->workers[i];
        table_add(out, "%u", worker->rank);
        table_add(out, "%s", view_name_of(&hpd__worker__state__descriptor, worker->state).text);
        table_add(out, "%s", *describe_role(report, worker) ? describe_role(report, worker) : "-");
        table_add(out, "%s", worker->pid ? worker->host : "-");
        table_add(out, "%s", worker->pid ? phrase_format("%u", worker->pid).text : "-");
        table_add(out, "%s", worker->pid ? worker->kernels : "-");
        table_add(out, "%s", *worker->endpoint ? worker->endpoint : "-");
        table_add(out, "%s", worker->fate);
    }
}

/* A rank that nobody has joined as has no process to list. */
static void worker_objects(json_t *array, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_workers; i++) {
        const Hpd__Worker *worker = report->workers[i];
        if (worker->pid == 0)
            continue;
        json_array_append_new(
            array, json_pack("{si ss si ss ss so so so}", "rank", worker->rank, "host",
                             worker->host, "pid", worker->pid, "state",
                             view_name_of(&hpd__worker__state__descriptor, worker->state).text,
                             "kernels", worker->kernels, "fate", text_or_null(worker->fate),
                             "endpoint", text_or_null(worker->endpoint), "role",
                             text_or_null(describe_role(report, worker))));
    }
}

static void mesh_objects(json_t *array, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_meshes; i++) {
        const Hpd__Mesh *mesh = report->meshes[i];
        json_t *axes = json_array();
        json_t *ranks = json_array();
        for (size_t axis = 0; axis < mesh->n_axes; axis++)
            json_array_append_new(axes, json_pack("{ss si}", "name", mesh->axes[axis]->name, "size",
                                                  mesh->axes[axis]->size));
        for (size_t position = 0; position < mesh->n_ranks; position++)
            json_array_append_new(ranks, json_integer(mesh->ranks[position]));
        json_array_append_new(
            array, json_pack("{ss so so}", "name", mesh->name, "axes", axes, "ranks", ranks));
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

/* By rank, with null for one that the mesh has lost. */
static json_t *list_shares(const Hpd__Layout *layout, const Hpd__Mesh *mesh) {
    json_t *shares = json_array();
    for (size_t position = 0; mesh && position < mesh->n_ranks; position++)
        while (json_array_size(shares) <= mesh->ranks[position] % WIRE_MAX_WORLD_SIZE)
            json_array_append_new(shares, json_null());
    for (size_t position = 0; mesh && position < mesh->n_ranks; position++)
        json_array_set_new(shares, mesh->ranks[position],
                           json_integer(layout_bytes_at(layout, mesh, position)));
    return shares;
}

static void layout_rows(table *out, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_layouts; i++) {
        const Hpd__Layout *layout = report->layouts[i];
        table_add(out, "%s", layout->name);
        table_add(out, "%s", phrase_shape(layout->shape, layout->n_shape).text);
        table_add(out, "%s", dtype_name(layout->dtype));
        table_add(out, "%s", phrase_bytes((double)layout_bytes(layout)).text);
        const Hpd__Mesh *mesh = drawing_find_mesh(report, layout);
        table_add(out, "%s", mesh ? describe_shares(layout, mesh).text : "-");
        table_add(out, "%s", layout->mesh);
        table_add(out, "%s", mesh ? layout_describe_by_axes(layout, mesh).text : "-");
        table_add(out, "%" PRIu64, layout->version);
    }
}

static void layout_objects(json_t *array, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_layouts; i++) {
        const Hpd__Layout *layout = report->layouts[i];
        json_t *shape = json_array();
        json_t *placements = json_array();
        for (size_t k = 0; k < layout->n_shape; k++)
            json_array_append_new(shape, json_integer(layout->shape[k]));
        for (size_t k = 0; k < layout->n_placements; k++)
            json_array_append_new(
                placements,
                json_string(placement_describe(placement_from_wire(layout->placements[k])).text));
        json_array_append_new(
            array, json_pack("{ss so ss ss so sI so}", "name", layout->name, "shape", shape,
                             "dtype", dtype_name(layout->dtype), "mesh", layout->mesh, "placements",
                             placements, "version", (json_int_t)layout->version, "bytes_per_rank",
                             list_shares(layout, drawing_find_mesh(report, layout))));
    }
}

static const view VIEWS[] = {
    {"status", "Shows the daemons, with their live jobs and workers.", HPD__QUERY__KIND__JOBS,
     "DAEMON VERSION PID UP JOBS WORKERS", status_rows, status_objects},
    {"jobs", "Lists live and recent jobs.", HPD__QUERY__KIND__JOBS,
     "JOB STATE WORKERS ROUTE STEPS LOSS TIME TROUBLE", job_rows, job_objects},
    {"workers", "Lists a job's workers.", HPD__QUERY__KIND__WORKERS,
     "RANK STATE ROLE HOST PID KERNELS ENDPOINT FATE", worker_rows, worker_objects},
    {"mesh", "Draws a job's meshes, with the rank and host at each place.",
     HPD__QUERY__KIND__MESHES, "", NULL, mesh_objects, draw_meshes},
    {"layouts", "Lists the tensors that a job has registered, or draws who holds what of one.",
     HPD__QUERY__KIND__LAYOUTS, "NAME SHAPE DTYPE SIZE PER-RANK MESH LAYOUT VERSION", layout_rows,
     layout_objects, draw_layout},
    {"why", "Shows who waits for whom, and how long each rank has kept the others waiting.",
     HPD__QUERY__KIND__WAITS, "RANK IN WAITS-FOR SINCE DELAY-CAUSED REMARKS", why_rows,
     why_objects},
    {"events", "Lists what has happened to a job, or to all, and what each failure has cost.",
     HPD__QUERY__KIND__EVENTS, "TIME JOB STEPS EVENT COST DETAILS", event_rows, event_objects},
};

const view *view_find(const char *command) {
    for (size_t i = 0; i < COUNT_OF(VIEWS); i++)
        if (strcmp(VIEWS[i].command, command) == 0)
            return &VIEWS[i];
    return NULL;
}
