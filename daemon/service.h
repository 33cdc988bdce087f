/* Tells systemd how hpd is doing. Under anything else these do nothing. */
#pragma once

#include "common/failure.h"

void service_note_ready(void);
void service_note_reloading(void);
void service_note_stopping(void);

/* What `systemctl status` shows. */
void service_note_status(const char *status);

/* Seconds between calls of service_note_alive, which must come from the event loop itself: the
 * watchdog is there to find that stuck. */
double service_beat_interval(void);
void service_note_alive(void);
