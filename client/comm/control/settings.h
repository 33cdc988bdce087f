/* Which job to join, from the caller's options and the environment. */
#pragma once

#include "common/text/text.h"
#include "common/wire/contact.h"
#include "common/wire/route.h"
#include "hp/job.h"

typedef struct job_settings {
    contact daemon; /* its endpoint is empty for a job of one */
    char name[NAME_SIZE];
    char host[NAME_SIZE];
    int64_t job_id;      /* from a launcher, or 0 */
    int64_t ticket;      /* from a launcher, or 0 */
    int64_t min_workers; /* or 0 */
    int64_t rank;        /* or -1 */
    int64_t world_size;
    double timeout;
    Hpd__Route route;
    char interface[NAME_SIZE]; /* or empty */
    int ports[2];              /* the lowest and the highest, or zeros */
} job_settings;

/* Takes each setting from the options, or else the environment, or else the launcher. */
bool settings_resolve(hp_ctx *c, const hp_job_options *given, job_settings *out);
