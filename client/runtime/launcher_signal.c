/* Signals the launcher directly, as a worker also saves when hpd is gone. The signal is SIGURG,
 * which any other process ignores, should the pid have come to mean one. */
#include "runtime/launcher_signal.h"

#include <limits.h>
#include <signal.h>
#include <stdlib.h>

#include "common/text/text.h"

void launcher_signal_progress(void) {
    const char *given = getenv("HP_LAUNCHER_PID");
    int64_t pid;
    if (given && text_to_integer(given, &pid) && pid > 0 && pid <= INT_MAX)
        kill((pid_t)pid, SIGURG);
}
