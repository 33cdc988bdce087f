/* Chooses which ended jobs to forget, and erases them. */
#include "daemon/core/state/retention.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "daemon/core/state/events.h"

/* The ended jobs of one user. */
typedef struct ended_jobs {
    const char *owner;
    int64_t count;
    size_t earliest; /* the place among all jobs of the first to end */
    double earliest_end;
} ended_jobs;

static ended_jobs *find_or_add(list *users, const char *owner) {
    for (size_t i = 0; i < users->count; i++) {
        ended_jobs *known = users->items[i];
        if (strcmp(known->owner, owner) == 0)
            return known;
    }
    ended_jobs *added = must_allocate(1, sizeof *added);
    *added = (ended_jobs){.owner = owner, .earliest_end = INFINITY};
    list_append(users, added);
    return added;
}

/* The place of the earliest ended job of the user who has most, so that one user's sweep does not
 * push out the jobs of the others. */
static size_t choose_job_to_forget(const core *self) {
    list users = {0};
    ended_jobs most = {0};
    for (size_t i = 0; i < self->jobs.count; i++) {
        const core_job *each = self->jobs.items[i];
        if (job_is_live(each))
            continue;
        ended_jobs *own = find_or_add(&users, each->info.owner);
        own->count++;
        if (each->info.ended < own->earliest_end) {
            own->earliest_end = each->info.ended;
            own->earliest = i;
        }
        if (own->count > most.count ||
            (own->count == most.count && own->earliest_end < most.earliest_end))
            most = *own;
    }
    list_clear(&users, free);
    return most.earliest;
}

static void forget_job(core *self, size_t place) {
    core_job *forgotten = self->jobs.items[place];
    update_erase_job(self->out, forgotten->info.id);
    job_destroy(forgotten);
    list_remove(&self->jobs, place, 1);
}

void retention_prune(core *self) {
    int64_t ended = 0;
    for (size_t i = self->jobs.count; i-- > 0;) {
        const core_job *each = self->jobs.items[i];
        if (job_is_live(each))
            continue;
        if (each->info.ended < events_horizon(self))
            forget_job(self, i);
        else
            ended++;
    }
    for (; ended > self->limits.keep_jobs; ended--)
        forget_job(self, choose_job_to_forget(self));
    for (size_t i = 0; i < self->jobs.count; i++)
        events_prune(self, self->jobs.items[i]);
}
