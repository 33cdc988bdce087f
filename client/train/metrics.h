/* The metrics file: JSON Lines, each appended with one write. */
#pragma once

#include "hp/trainer.h"

/* All zeros writes nothing. */
typedef struct metrics {
    char *path;
    int descriptor;
    int write_error;         /* an errno, or 0 */
    struct json_t *recorded; /* for the next line, or NULL */
} metrics;

bool metrics_open(hp_ctx *c, metrics *self, const char *path);
void metrics_close(hp_ctx *c, metrics *self);

void metrics_record(hp_ctx *c, metrics *self, const char *name, double value);

/* A step that is committed cannot fail any more, so a failed write waits for metrics_check. */
void metrics_write_step(metrics *self, const hp_step_report *report);
void metrics_write_done(metrics *self, int64_t steps, const hp_run_report *report);
bool metrics_check(hp_ctx *c, const metrics *self);
