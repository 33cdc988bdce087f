/* Linux's futex: sleeping on a word of memory, which may be shared with other processes. */
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/clock.h"

/* Returns when the word is woken or is no longer `expected`, after `seconds`, or for no reason. */
static inline void futex_wait(const atomic_uint *word, unsigned expected, double seconds) {
    struct timespec timeout = clock_to_timespec(seconds);
    syscall(SYS_futex, word, FUTEX_WAIT, expected, &timeout);
}

static inline void futex_wake(const atomic_uint *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}
