/* Shows how training is going, on standard error: a bar on a terminal, and otherwise a line now
 * and then. */
#pragma once

#include <hp/trainer.h>

typedef struct progress {
    int64_t steps;
    int64_t all_steps; /* that progress_update has been given */
    bool is_terminal;
    bool line_is_open;
    double shown_at;
    /* Since the last showing: */
    double loss_total;
    double tokens;
    double seconds;
    int64_t steps_taken;
    /* Since the start: */
    double all_seconds;
} progress;

progress progress_start(int64_t steps);
void progress_update(progress *self, const hp_step_report *report);

/* Ends the bar's line, so that something else can be printed. */
void progress_end(progress *self);
