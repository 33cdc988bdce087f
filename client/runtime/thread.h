/* Starts the library's threads. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Starts a named thread. It blocks every signal, which leaves them all to the program's own
 * threads. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
