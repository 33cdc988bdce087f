/* Writes metrics lines. */
#include "train/metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "runtime/context.h"

enum { FORMAT_VERSION = 1, MOST_RECORDED = 32, LINE_SIZE = 32768, SIGNIFICANT_DIGITS = 15 };
static const double MILLISECONDS = 1000;

bool metrics_open(hp_ctx *c, metrics *self, const char *path) {
    /* A FIFO that nobody reads is an error, not a wait. */
    int descriptor =
        open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, DEFFILEMODE);
    if (descriptor < 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "cannot open the metrics file %s: %s", path,
                        strerror(errno));
    *self = (metrics){memory_copy_text(c, path), descriptor};
    if (!self->path)
        close(descriptor);
    return self->path != NULL;
}

void metrics_close(hp_ctx *c, metrics *self) {
    if (self->path)
        close(self->descriptor);
    memory_free(c, self->path);
    json_decref(self->recorded);
}

void metrics_record(hp_ctx *c, metrics *self, const char *name, double value) {
    if (!text_is_name(name) || json_object_size(self->recorded) == MOST_RECORDED) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a line of the metrics takes up to %d numbers, with printable names",
                      MOST_RECORDED);
        return;
    }
    if (self->path && !self->recorded)
        self->recorded = json_object();
    if (self->path && json_object_set_new(self->recorded, name,
                                          isfinite(value) ? json_real(value) : json_null()) != 0)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the metrics");
}

/* Takes over `fields`. */
static void write_line(metrics *self, json_t *fields) {
    char line[LINE_SIZE];
    json_object_update_missing(fields, self->recorded);
    json_object_clear(self->recorded);
    size_t length =
        fields ? json_dumpb(fields, line, sizeof line - 1, JSON_REAL_PRECISION(SIGNIFICANT_DIGITS))
               : 0;
    json_decref(fields);
    if (length == 0 || length >= sizeof line) {
        self->write_error = ENOMEM;
        return;
    }
    line[length++] = '\n';
    long written = TEMP_FAILURE_RETRY(write(self->descriptor, line, length));
    if (written != (long)length)
        self->write_error = written < 0 ? errno : ENOSPC;
}

static double to_thousandths(double value) {
    return round(value * 1000) / 1000;
}

void metrics_write_step(metrics *self, const hp_step_report *report) {
    if (!self->path)
        return;
    write_line(self, json_pack("{sI sf sf sf sf sf sf sf sI}", "step", (json_int_t)report->step,
                               "time", clock_unix(), "loss", report->loss, "grad_norm",
                               report->grad_norm, "lr", report->learning_rate, "step_ms",
                               to_thousandths(report->seconds * MILLISECONDS), "wait_ms",
                               to_thousandths(report->wait_seconds * MILLISECONDS), "tokens_per_s",
                               to_thousandths((double)report->targets / report->seconds), "workers",
                               (json_int_t)report->workers));
}

void metrics_write_done(metrics *self, int64_t steps, const hp_run_report *report) {
    if (!self->path)
        return;
    write_line(self,
               json_pack("{sb si sI sf ss sf}", "done", true, "version", FORMAT_VERSION, "steps",
                         (json_int_t)steps, "time", clock_unix(), "weights_hash",
                         phrase_format("%016" PRIx64, report->weights_hash).text, "peak_rss_mib",
                         to_thousandths((double)report->peak_rss_bytes / MIB)));
}

bool metrics_check(hp_ctx *c, const metrics *self) {
    return self->write_error == 0 ||
           CTX_FAIL(c, HP_ERROR_FILE, "cannot write to the metrics file %s: %s", self->path,
                    strerror(self->write_error));
}
