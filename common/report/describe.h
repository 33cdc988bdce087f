/* The words in which people are told what a Report says. */
#pragma once

#include "common/text/text.h"
#include "proto/hpd.pb-c.h"

/* A value of one of the protocol's enums, in lower case. */
phrase report_name_of(const ProtobufCEnumDescriptor *kinds, int kind);

bool report_job_is_live(const Hpd__Job *job);

/* The job's state, finer than Job.State: also "waiting", "paused" and "stopped". */
phrase report_job_state(const Hpd__Job *job);

/* The job's last loss, or "-". */
phrase report_job_loss(const Hpd__Job *job);

/* A job's route, what it waits for, and a worker's role ("crew" is what users see for an active
 * worker). Each is empty where it does not apply. */
const char *report_job_route(const Hpd__Job *job);
const char *report_job_shortage(const Hpd__Job *job);
const char *report_worker_role(const Hpd__Report *report, const Hpd__Worker *worker);

/* What a worker that has joined computes on, as in "cpu" or "cuda:1". */
const char *report_worker_device(const Hpd__Worker *worker);

/* Whether the others have waited for this worker much more than for anyone else. */
bool report_is_straggler(const Hpd__Report *report, const Hpd__Worker *worker);

/* Whether a mesh is sound, and has its ranks. */
bool report_mesh_is_placed(const Hpd__Mesh *mesh);

/* The placed mesh that the layout fits, or NULL. */
const Hpd__Mesh *report_find_mesh(const Hpd__Report *report, const Hpd__Layout *layout);

/* A worker's times; all zeros if the report has none for it. */
Hpd__RankTiming report_timing_of(const Hpd__Report *report, const Hpd__Worker *worker);
