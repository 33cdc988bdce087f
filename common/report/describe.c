/* Derives states, roles and the straggler from a Report, alike for hpctl and the web page. */
#include "common/report/describe.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/layout/layout.h"
#include "common/wire/route.h"

/* The straggler has caused at least this delay, and this many times anyone else's. */
static const double LEAST_DELAY_SECONDS = 0.1;
static const double LEAST_LEAD = 1.5;

phrase report_name_of(const ProtobufCEnumDescriptor *kinds, int kind) {
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(kinds, kind);
    phrase name = phrase_format("%s", known ? known->name : "unknown");
    for (char *letter = name.text; *letter; letter++)
        *letter = (char)tolower(*letter);
    return name;
}

bool report_job_is_live(const Hpd__Job *job) {
    return job->state == HPD__JOB__STATE__FORMING || job->state == HPD__JOB__STATE__RUNNING;
}

phrase report_job_state(const Hpd__Job *job) {
    if (*report_job_shortage(job))
        return (phrase){"waiting"};
    if (job->state == HPD__JOB__STATE__RUNNING && job->is_paused)
        return (phrase){"paused"};
    if (job->state == HPD__JOB__STATE__FINISHED && job->is_stopped)
        return (phrase){"stopped"};
    return report_name_of(&hpd__job__state__descriptor, job->state);
}

phrase report_job_loss(const Hpd__Job *job) {
    return isfinite(job->loss) ? phrase_format("%.4f", job->loss) : (phrase){"-"};
}

const char *report_job_route(const Hpd__Job *job) {
    if (job->route == HPD__ROUTE__AUTO || job->world_size == 1)
        return "";
    return job->route == HPD__ROUTE__DIRECT && job->shares_memory ? "shm+direct"
                                                                  : route_name(job->route);
}

const char *report_job_shortage(const Hpd__Job *job) {
    return job->state == HPD__JOB__STATE__RUNNING ? job->shortage : "";
}

const char *report_worker_role(const Hpd__Report *report, const Hpd__Worker *worker) {
    if (worker->state != HPD__WORKER__STATE__JOINED || report->n_jobs == 0 ||
        report->jobs[0]->state != HPD__JOB__STATE__RUNNING)
        return "";
    if (worker->is_draining)
        return "draining";
    return worker->role == HPD__WORKER__ROLE__ACTIVE ? "crew" : "standby";
}

const char *report_worker_device(const Hpd__Worker *worker) {
    return *worker->device ? worker->device : "cpu";
}

bool report_is_straggler(const Hpd__Report *report, const Hpd__Worker *worker) {
    if (worker->delay_caused < LEAST_DELAY_SECONDS)
        return false;
    for (size_t rank = 0; rank < report->n_workers; rank++)
        if (report->workers[rank] != worker &&
            report->workers[rank]->delay_caused * LEAST_LEAD > worker->delay_caused)
            return false;
    return true;
}

bool report_mesh_is_placed(const Hpd__Mesh *mesh) {
    return mesh->n_ranks > 0 && mesh_check(mesh, (uint32_t)mesh->n_ranks, &(failure){""});
}

const Hpd__Mesh *report_find_mesh(const Hpd__Report *report, const Hpd__Layout *layout) {
    for (size_t i = 0; i < report->n_meshes; i++) {
        const Hpd__Mesh *mesh = report->meshes[i];
        if (strcmp(mesh->name, layout->mesh) == 0 && report_mesh_is_placed(mesh) &&
            layout_check(layout, mesh, &(failure){""}))
            return mesh;
    }
    return NULL;
}

Hpd__RankTiming report_timing_of(const Hpd__Report *report, const Hpd__Worker *worker) {
    return worker->rank < report->n_timings ? *report->timings[worker->rank]
                                            : (Hpd__RankTiming)HPD__RANK_TIMING__INIT;
}
