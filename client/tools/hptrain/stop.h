/* Turns the signals by which users and schedulers end a process into a request to stop. */
#pragma once

#include <hp/trainer.h>

/* Has those signals ask the trainer to stop. A second signal, a second or more after the first,
 * ends the process at once. */
void stop_on_signals(hp_trainer *trainer);
bool stop_was_signalled(void);

/* Puts back what the signals did before, unless one has come. */
void stop_restore_signals(void);
