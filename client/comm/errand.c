/* Keeps track of the threads that make calls of their own. */
#include "comm/job.h"
#include "runtime/thread.h"

bool job_start_errand(hp_ctx *c, errand *self, const char *name, void *(*run)(void *),
                      void *argument) {
    if (!thread_start(&self->thread, name, run, argument))
        return CTX_FAIL(c, HP_ERROR_MEMORY, "cannot start a thread");
    self->next = c->comm->job->errands;
    c->comm->job->errands = self;
    return true;
}

void job_end_errand(hp_ctx *c, job *owner, errand *self) {
    errand **link = &owner->errands;
    while (*link && *link != self)
        link = &(*link)->next;
    if (!*link)
        return;
    job_spread_error(c, owner);
    pthread_join(self->thread, NULL);
    *link = self->next;
}
