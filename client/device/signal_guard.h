/* Keeps a driver away from the program's signals. The threads that a driver starts must not take
 * those that the program waits for, and a compiler built on LLVM installs handlers of its own. */
#pragma once

#include <signal.h>

enum { GUARDED_SIGNALS = 7 };

typedef struct signal_guard {
    sigset_t mask;
    struct sigaction actions[GUARDED_SIGNALS];
} signal_guard;

/* Blocks the signals that come from outside, in this thread and so in any that it starts. */
void signal_guard_begin(signal_guard *self);

/* Puts back their handlers, and this thread's mask. */
void signal_guard_end(const signal_guard *self);
