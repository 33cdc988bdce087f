/* The metrics file: JSON Lines, each appended with one write. The leading worker writes it, but
 * every worker composes the line of a step, so that a successor can write one that is missing. */
#pragma once

#include "hp/trainer.h"

enum { METRICS_LINE_SIZE = 32768 };

typedef struct metrics_line {
    size_t length; /* 0 for none */
    char text[METRICS_LINE_SIZE];
} metrics_line;

/* A trainer's metrics. All zeros writes nothing. */
typedef struct metrics {
    char *path;
    bool is_open;
    int descriptor;
    int write_error;         /* an errno, or 0 */
    struct json_t *recorded; /* for the next line, or NULL */
    metrics_line last;       /* of a step, while the file may lack it */
} metrics;

/* Only the leading worker opens the file. */
bool metrics_init(hp_ctx *c, metrics *self, const char *path);
void metrics_close(hp_ctx *c, metrics *self);

/* For the leader of a new generation: opens the file, and writes `last` unless the file ends with
 * it. */
bool metrics_take_over(hp_ctx *c, metrics *self);

/* Adds a number to the next line, as hp_trainer_record. */
void metrics_record(hp_ctx *c, metrics *self, const char *name, double value);
void metrics_forget_recorded(metrics *self);

/* What has been recorded, in a form that can be passed to another worker. */
void metrics_pack_recorded(const metrics *self, metrics_line *out);
void metrics_unpack_recorded(metrics *self, const metrics_line *packed);

/* Composes a step's line in `last`, with what has been recorded if `adds_recorded`. */
void metrics_compose_step(metrics *self, const hp_step_report *report, bool adds_recorded);

/* Forgets `last`, which the file has once the leader has voted for something later. */
static inline void metrics_note_written(metrics *self) {
    self->last.length = 0;
}

/* A step that is committed cannot fail any more, so a failed write waits for metrics_check. */
void metrics_write_last(metrics *self);
void metrics_write_done(metrics *self, int64_t steps, const hp_run_report *report);
bool metrics_check(hp_ctx *c, const metrics *self);

/* Whether the file ends with the line of a finished run. */
bool metrics_is_done(const metrics *self);
