/* Handles the signals that stop a run. A launcher may pass on a signal that its workers have had
 * already, so one that follows at once does not count as a second. */
#include "hptrain/stop.h"

#include <signal.h>

#include "common/clock.h"
#include "common/macros.h"

static const int SIGNALS[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU};
static const double ECHO_SECONDS = 1;

static struct sigaction earlier[COUNT_OF(SIGNALS)];
static hp_trainer *_Atomic asked;
static _Atomic double first_at;

static void take_signal(int number) {
    double now = clock_monotonic();
    if (first_at == 0)
        first_at = now;
    hp_trainer_request_stop(asked);
    if (now - first_at >= ECHO_SECONDS) {
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        raise(number);
    }
}

void stop_on_signals(hp_trainer *trainer) {
    asked = trainer;
    struct sigaction taken = {.sa_handler = take_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(SIGNALS); i++) {
        sigaction(SIGNALS[i], NULL, &earlier[i]);
        if (SIGNALS[i] != SIGHUP || earlier[i].sa_handler != SIG_IGN) /* as under nohup */
            sigaction(SIGNALS[i], &taken, NULL);
    }
}

bool stop_was_signalled(void) {
    return first_at != 0;
}

void stop_restore_signals(bool has_stopped) {
    for (size_t i = 0; asked && !has_stopped && first_at == 0 && i < COUNT_OF(SIGNALS); i++)
        sigaction(SIGNALS[i], &earlier[i], NULL);
    asked = NULL;
}
