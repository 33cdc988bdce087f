/* What a worker tells the `hpctl run` that has started it. */
#pragma once

/* Says that a save advances, so that the worker is not killed in the middle of it. Any thread may
 * call it, as often as it likes. It does nothing under another launcher. */
void launcher_signal_progress(void);
