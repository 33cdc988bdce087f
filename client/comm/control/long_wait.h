/* Lets the thread that waits for hpd or a peer do something else once the wait has become long. */
#pragma once

/* How often a wait that could sleep for ever wakes to call long_wait_check. */
#define LONG_WAIT_NAP_SECONDS 0.1

/* The handler may use the context, but must make no call that communicates. */
typedef struct long_wait_handler {
    void (*run)(void *user);
    void *user;
} long_wait_handler;

/* Sets the calling thread's handler. All zeros is none. */
void long_wait_set_handler(long_wait_handler handler);

/* Runs the handler if the wait that began at `since` is long. The caller holds no lock. */
void long_wait_check(double since);
