/* Draws the progress bar, with the loss and speed since it was last drawn. */
#include "hptrain/results/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text/text.h"

enum { BAR_WIDTH = 16 };
static const double BAR_SECONDS = 0.2;
static const double LINE_SECONDS = 5;

progress progress_start(int64_t steps) {
    return (progress){.steps = steps, .is_terminal = isatty(STDERR_FILENO)};
}

static void show(progress *self, int64_t step) {
    char bar[BAR_WIDTH + 1] = "";
    for (int64_t cell = 0; cell < BAR_WIDTH; cell++)
        bar[cell] = cell < step * BAR_WIDTH / self->steps ? '#' : '-';
    bool is_last = step == self->steps;
    double seconds =
        is_last ? self->all_seconds
                : self->all_seconds / (double)self->all_steps * (double)(self->steps - step);
    phrase line = phrase_format(
        "[%s] %" PRId64 "/%" PRId64 "  loss %.3f  %.0f tokens/s  %s %s", bar, step, self->steps,
        self->loss_total / (double)self->steps_taken, self->tokens / self->seconds,
        phrase_duration(seconds).text, is_last ? "in all" : "left");
    if (self->is_terminal)
        fprintf(stderr, "%s\033[K\r", line.text);
    else
        fprintf(stderr, "%s\n", line.text);
    self->line_is_open = self->is_terminal;
}

void progress_update(progress *self, const hp_step_report *report) {
    self->loss_total += report->loss;
    self->tokens += (double)report->tokens;
    self->seconds += report->seconds;
    self->all_seconds += report->seconds;
    self->steps_taken++;
    self->all_steps++;
    double now = clock_monotonic();
    if (report->step > 1 && report->step < self->steps &&
        now - self->shown_at < (self->is_terminal ? BAR_SECONDS : LINE_SECONDS))
        return;
    show(self, report->step);
    self->shown_at = now;
    self->loss_total = 0;
    self->tokens = 0;
    self->seconds = 0;
    self->steps_taken = 0;
}

void progress_end(progress *self) {
    if (self->line_is_open)
        fputc('\n', stderr);
    self->line_is_open = false;
}
