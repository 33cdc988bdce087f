/* Keeps track of the threads that make calls of their own. */
#include "comm/job/job.h"
#include "runtime/thread.h"

bool job_start_thread(hp_ctx *c, background_thread *self, const char *name, void *(*run)(void *),
                      void *argument) {
    if (!thread_start(&self->thread, name, run, argument))
        return CTX_FAIL(c, HP_ERROR_MEMORY, "cannot start a thread");
    self->next = c->comm->job->background_threads;
    c->comm->job->background_threads = self;
    return true;
}

void job_join_thread(hp_ctx *c, job *owner, background_thread *self) {
    background_thread **link = &owner->background_threads;
    while (*link && *link != self)
        link = &(*link)->next;
    if (!*link)
        return;
    job_spread_error(c, owner);
    pthread_join(self->thread, NULL);
    *link = self->next;
}
