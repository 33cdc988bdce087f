/* The thread that drives a route. */
#include "comm/queue.h"

#include <stdlib.h>

#include "runtime/thread.h"

struct queue {
    route *carrier;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t started;
    pthread_cond_t drained;
    collective *first; /* stays there while it runs */
    collective *last;
    bool closing;
    bool failed;
    failure why;
};

static void run_first(queue *self) {
    collective *call = self->first;
    if (!self->failed) {
        pthread_mutex_unlock(&self->lock);
        bool done = self->carrier->run(self->carrier, call, &self->why);
        pthread_mutex_lock(&self->lock);
        self->failed = !done;
    }
    self->first = call->next;
    if (!self->first)
        pthread_cond_signal(&self->drained);
}

static void *run(void *argument) {
    queue *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->closing) {
        if (self->first)
            run_first(self);
        else
            pthread_cond_wait(&self->started, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

queue *queue_open(route *carrier, failure *why) {
    queue *self = malloc(sizeof *self);
    if (self)
        *self = (queue){.carrier = carrier,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .started = PTHREAD_COND_INITIALIZER,
                        .drained = PTHREAD_COND_INITIALIZER};
    if (self && thread_start(&self->thread, "hp-collectives", run, self))
        return self;
    failure_format(why, "cannot start a thread for collectives");
    carrier->close(carrier);
    free(self);
    return NULL;
}

void queue_close(queue *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_signal(&self->started);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    self->carrier->close(self->carrier);
    free(self);
}

void queue_start(queue *self, collective *call) {
    call->next = NULL;
    pthread_mutex_lock(&self->lock);
    *(self->first ? &self->last->next : &self->first) = call;
    self->last = call;
    pthread_cond_signal(&self->started);
    pthread_mutex_unlock(&self->lock);
}

bool queue_drain(queue *self, failure *why) {
    pthread_mutex_lock(&self->lock);
    while (self->first)
        pthread_cond_wait(&self->drained, &self->lock);
    bool failed = self->failed;
    if (failed)
        *why = self->why;
    pthread_mutex_unlock(&self->lock);
    return !failed;
}
