/* The metrics file: JSON Lines, each appended with one write. */
#pragma once

#include "hp/trainer.h"

/* All zeros writes nothing. */
typedef struct metrics {
    char *path;
    int descriptor;
} metrics;

bool metrics_open(hp_ctx *c, metrics *self, const char *path);
void metrics_close(hp_ctx *c, metrics *self);

void metrics_write_step(hp_ctx *c, const metrics *self, const hp_step_report *report);
void metrics_write_done(hp_ctx *c, const metrics *self, int64_t steps, const hp_run_report *report);
