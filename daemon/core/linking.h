/* What hpd knows of the links between a job's workers, and of those who hold the job up. */
#pragma once

#include "common/failure.h"
#include "common/text/text.h"
#include "proto/hpd.pb-c.h"

/* A wait that has outlasted the job's timeout. The job links anew, to see who does not come. */
typedef struct overdue_wait {
    failure message; /* with which the job fails if it needs them; empty if there is no such wait */
    bool stands_still; /* the job does, so no sound member is in the middle of its work */
} overdue_wait;

/* What outlasts a generation. */
typedef struct link_history {
    overdue_wait overdue;
    double cut_since; /* when a member was first found to exchange no data; 0 after a commit */
    int returns;      /* from the broker to direct links */

    /* The newcomers of one host are kept out of the crew for a while. */
    phrase barred_host;
    double barred_until;
    int bars; /* so far */
} link_history;

/* Of a job. */
typedef struct linking {
    Hpd__Route between_domains;
    Hpd__Link__Stage stage; /* that is open, or else the last */
    uint32_t reports;
    double opened_at;
    failure trouble;
    Hpd__Linked *answer; /* the latest, for a worker that asks again */
    bool was_stopped;    /* hpd has been, so a lost Echo may be its own fault */

    double mended_at; /* since when all members on the broker have heard each other, or 0 */
    bool is_mended;   /* and that has lasted */
    link_history history;
} linking;

/* Of one worker, in its generation. */
typedef struct worker_links {
    uint32_t failed_link_tests; /* from it and to it */
    bool has_lost_echo;
    uint32_t connection; /* the number of its control connection, when hpd last looked */
    uint32_t reconnections;
    bool is_suspect; /* for the length of a decision on putting workers out */
    bool is_barred;  /* from the crew for now, as its host has had a worker put out */
} worker_links;

struct core;
struct job;

/* Follows a job that has fallen back to the broker. It is called at each tick. */
void linking_watch_fallback(const struct core *self, struct job *linked);

/* Whether the job has fallen back to the broker, and a new generation would have direct links. */
bool linking_should_renew(const struct job *linked);
