/* Blocks signals and restores their handlers, around a call to a driver. */
#include "device/signal_guard.h"

#include <pthread.h>

static const int SIGNALS[GUARDED_SIGNALS] = {SIGHUP,  SIGINT,  SIGQUIT, SIGPIPE,
                                             SIGTERM, SIGUSR1, SIGUSR2};

void signal_guard_begin(signal_guard *self) {
    sigset_t blocked;
    sigemptyset(&blocked);
    for (int i = 0; i < GUARDED_SIGNALS; i++) {
        sigaddset(&blocked, SIGNALS[i]);
        sigaction(SIGNALS[i], NULL, &self->actions[i]);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &self->mask);
}

void signal_guard_end(const signal_guard *self) {
    for (int i = 0; i < GUARDED_SIGNALS; i++)
        sigaction(SIGNALS[i], &self->actions[i], NULL);
    pthread_sigmask(SIG_SETMASK, &self->mask, NULL);
}
