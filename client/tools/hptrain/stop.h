/* Turns the signals by which users and schedulers end a process into a request to stop. */
#pragma once

#include <hp/trainer.h>

/* Has those signals ask the trainer to stop. A second signal, a second or more after the first,
 * ends the process at once. */
void stop_on_signals(hp_trainer *trainer);
bool stop_was_signalled(void);

/* Puts back what the signals did before, unless one has come or the run `has_stopped`. A run that
 * a peer's signal has stopped may get its own a moment later, and must still exit as stopped. */
void stop_restore_signals(bool has_stopped);
