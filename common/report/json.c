/* Turns a Report into JSON objects. Programs rely on these fields: add to them, but change none. */
#include "common/report/json.h"

#include <math.h>

#include "common/dtype.h"
#include "common/layout/layout.h"
#include "common/report/describe.h"
#include "common/wire/wire.h"

static void put_text(json_t *object, const char *field, const char *text) {
    json_object_set_new(object, field, *text ? json_string(text) : json_null());
}

static void put_integer(json_t *object, const char *field, uint64_t value) {
    json_object_set_new(object, field, json_integer((json_int_t)value));
}

/* NAN stands for what is not known. */
static void put_number(json_t *object, const char *field, double value) {
    json_object_set_new(object, field, isfinite(value) ? json_real(value) : json_null());
}

static json_t *append_object(json_t *array) {
    json_t *object = json_object();
    return json_array_append_new(array, object) == 0 ? object : NULL;
}

static json_t *put_array(json_t *object, const char *field) {
    json_t *array = json_array();
    return json_object_set_new(object, field, array) == 0 ? array : NULL;
}

json_t *report_daemon_object(const Hpd__Daemon *daemon) {
    json_t *object = json_object();
    put_text(object, "version", daemon->version);
    put_integer(object, "pid", daemon->pid);
    put_integer(object, "epoch", daemon->epoch);
    put_number(object, "started", daemon->started);
    put_integer(object, "jobs", daemon->live_jobs);
    put_integer(object, "workers", daemon->workers);
    put_text(object, "user", daemon->caller);
    json_object_set_new(object, "admin", json_boolean(daemon->is_admin));
    return object;
}

void report_add_daemon(json_t *array, const Hpd__Report *report) {
    json_array_append_new(array, report_daemon_object(report->daemon));
}

json_t *report_job_object(const Hpd__Job *job) {
    json_t *object = json_object();
    put_text(object, "name", job->name);
    put_integer(object, "id", job->id);
    put_text(object, "owner", job->owner);
    put_text(object, "state", report_job_state(job).text);
    put_integer(object, "workers", job->workers);
    put_integer(object, "world_size", job->world_size);
    put_integer(object, "generation", job->generation ? job->generation->counter : 0);
    put_integer(object, "steps_done", job->steps_done);
    put_number(object, "loss", job->loss);
    put_number(object, "steps_per_second", job->steps_per_second);
    put_number(object, "targets_per_second", job->targets_per_second);
    put_number(object, "wait_share", job->wait_share);
    put_number(object, "created", job->created);
    put_number(object, "ended", job->ended > 0 ? job->ended : NAN);
    put_text(object, "failure", job->failure);
    put_text(object, "route", report_job_route(job));
    put_text(object, "shortage", report_job_shortage(job));
    return object;
}

void report_add_jobs(json_t *array, const Hpd__Report *report) {
    for (size_t i = 0; i < report->n_jobs; i++)
        json_array_append_new(array, report_job_object(report->jobs[i]));
}

void report_add_workers(json_t *array, const Hpd__Report *report) {
    for (size_t i = 0; i < report->n_workers; i++) {
        const Hpd__Worker *worker = report->workers[i];
        if (worker->pid == 0)
            continue;
        Hpd__RankTiming timing = report_timing_of(report, worker);
        json_t *object = append_object(array);
        put_integer(object, "rank", worker->rank);
        put_text(object, "host", worker->host);
        put_integer(object, "pid", worker->pid);
        put_text(object, "state",
                 report_name_of(&hpd__worker__state__descriptor, worker->state).text);
        put_text(object, "kernels", worker->kernels);
        put_text(object, "fate", worker->fate);
        put_text(object, "endpoint", worker->endpoint);
        put_text(object, "role", report_worker_role(report, worker));
        put_number(object, "compute_seconds", timing.compute_seconds);
        put_number(object, "wait_seconds", timing.wait_seconds);
        put_number(object, "step_compute_seconds", timing.recent_compute);
        put_number(object, "step_wait_seconds", timing.recent_wait);
        put_text(object, "device", report_worker_device(worker));
        put_text(object, "device_model", worker->device_model);
        json_object_set_new(object, "device_memory",
                            *worker->device ? json_integer((json_int_t)worker->device_memory)
                                            : json_null());
    }
}

static void add_wait(json_t *array, const Hpd__Waiting *wait) {
    json_t *object = append_object(array);
    put_text(object, "call", wait->call);
    json_t *awaited = put_array(object, "waits_for");
    for (size_t i = 0; i < wait->n_awaited; i++)
        json_array_append_new(awaited, json_integer(wait->awaited[i]));
    put_number(object, "seconds", wait->seconds);
    json_object_set_new(object, "in_background", json_boolean(wait->is_in_background));
}

void report_add_waits(json_t *array, const Hpd__Report *report) {
    size_t next = 0;
    for (size_t rank = 0; rank < report->n_workers; rank++) {
        const Hpd__Worker *worker = report->workers[rank];
        json_t *object = append_object(array);
        put_integer(object, "rank", worker->rank);
        json_t *waits = put_array(object, "waits");
        for (; next < report->n_waits && report->waits[next]->rank == rank; next++)
            add_wait(waits, report->waits[next]);
        put_number(object, "delay_caused", worker->delay_caused);
        json_object_set_new(object, "straggler", json_boolean(report_is_straggler(report, worker)));
        put_number(object, "silence", worker->silence);
    }
}

void report_add_meshes(json_t *array, const Hpd__Report *report) {
    for (size_t i = 0; i < report->n_meshes; i++) {
        const Hpd__Mesh *mesh = report->meshes[i];
        json_t *object = append_object(array);
        put_text(object, "name", mesh->name);
        json_t *axes = put_array(object, "axes");
        json_t *ranks = put_array(object, "ranks");
        for (size_t axis = 0; axis < mesh->n_axes; axis++)
            json_array_append_new(axes, json_pack("{ss si}", "name", mesh->axes[axis]->name, "size",
                                                  mesh->axes[axis]->size));
        for (size_t position = 0; position < mesh->n_ranks; position++)
            json_array_append_new(ranks, json_integer(mesh->ranks[position]));
    }
}

/* Fills in a tensor's bytes by rank, with null for one that the mesh has lost. */
static void add_shares(json_t *shares, const Hpd__Layout *layout, const Hpd__Mesh *mesh) {
    for (size_t position = 0; position < mesh->n_ranks; position++) {
        size_t rank = mesh->ranks[position] % WIRE_MAX_WORLD_SIZE;
        for (size_t size = json_array_size(shares); size <= rank; size++)
            json_array_append_new(shares, json_null());
        json_array_set_new(shares, rank, json_integer(layout_bytes_at(layout, mesh, position)));
    }
}

void report_add_layouts(json_t *array, const Hpd__Report *report) {
    for (size_t i = 0; i < report->n_layouts; i++) {
        const Hpd__Layout *layout = report->layouts[i];
        const Hpd__Mesh *mesh = report_find_mesh(report, layout);
        json_t *object = append_object(array);
        put_text(object, "name", layout->name);
        json_t *shape = put_array(object, "shape");
        for (size_t k = 0; k < layout->n_shape; k++)
            json_array_append_new(shape, json_integer(layout->shape[k]));
        put_text(object, "dtype", dtype_name(layout->dtype));
        put_text(object, "mesh", layout->mesh);
        json_t *placements = put_array(object, "placements");
        for (size_t k = 0; k < layout->n_placements; k++) {
            phrase text = placement_describe(placement_from_wire(layout->placements[k]));
            json_array_append_new(placements, json_string(text.text));
        }
        put_integer(object, "version", layout->version);
        json_t *shares = put_array(object, "bytes_per_rank");
        if (mesh)
            add_shares(shares, layout, mesh);
    }
}

void report_add_events(json_t *array, const Hpd__Report *report) {
    for (size_t i = 0; i < report->n_events; i++) {
        const Hpd__Event *event = report->events[i];
        json_t *object = append_object(array);
        put_number(object, "time", event->time);
        put_text(object, "job", event->job);
        put_integer(object, "serial", event->serial);
        put_text(object, "kind", report_name_of(&hpd__event__kind__descriptor, event->kind).text);
        json_object_set_new(object, "rank",
                            event->rank >= 0 ? json_integer(event->rank) : json_null());
        put_integer(object, "steps_done", event->steps_done);
        put_number(object, "seconds_lost", event->has_cost ? event->seconds : NAN);
        json_object_set_new(object, "steps_lost",
                            event->has_cost ? json_integer((json_int_t)event->steps_lost)
                                            : json_null());
        put_text(object, "text", event->text);
    }
}

void report_add_samples(json_t *array, const Hpd__Report *report) {
    for (size_t i = 0; i < report->n_samples; i++) {
        const Hpd__Sample *sample = report->samples[i];
        json_t *object = append_object(array);
        put_integer(object, "step", sample->last_step);
        put_number(object, "loss", sample->loss);
        put_number(object, "targets_per_second", sample->targets / sample->seconds);
    }
}
