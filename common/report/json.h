/* A Report as JSON, for `hpctl --json` and for the page. */
#pragma once

#include <jansson.h>

#include "proto/hpd.pb-c.h"

json_t *report_daemon_object(const Hpd__Daemon *daemon);
json_t *report_job_object(const Hpd__Job *job);

/* Appends an object for each thing of its kind that the report has. */
typedef void report_lister(json_t *array, const Hpd__Report *report);

report_lister report_add_daemon;
report_lister report_add_jobs;
report_lister report_add_workers; /* those that have had a process */
report_lister report_add_waits;   /* one for each rank */
report_lister report_add_meshes;
report_lister report_add_layouts;
report_lister report_add_events;
report_lister report_add_samples;
