/* Composes the lines of the metrics file, appends them, and repairs its end after a failure. */
#include "train/metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files/json_plain.h"
#include "hp/job.h"
#include "runtime/context.h"

enum {
    FORMAT_VERSION = 1,
    MOST_RECORDED = 32,
    SIGNIFICANT_DIGITS = 15,
    READER_PATIENCE_MS = 60000
};
static const double MILLISECONDS = 1000;

/* Reads the file's last bytes as a text, and gives where they begin. -1 if it cannot be read back,
 * as a pipe cannot. */
static off_t read_tail(const metrics *self, char tail[METRICS_LINE_SIZE + 1]) {
    struct stat status;
    if (fstat(self->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    int reader = open(self->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (reader < 0)
        return -1;
    off_t from = max_i64(status.st_size - METRICS_LINE_SIZE, 0);
    tail[max_i64(pread(reader, tail, METRICS_LINE_SIZE, from), 0)] = '\0';
    close(reader);
    return from;
}

/* A full disk or a power cut may have left the beginning of a line. Other text is the user's. */
static void drop_torn_line(const metrics *self) {
    char tail[METRICS_LINE_SIZE + 1];
    off_t from = read_tail(self, tail);
    const char *line_end = from < 0 ? NULL : strrchr(tail, '\n');
    const char *rest = line_end ? line_end + 1 : tail;
    if (from < 0 || !*rest)
        return;
    bool is_torn = rest[0] == '{' && !strchr(rest, '}') && (line_end || from == 0);
    if (!is_torn || ftruncate(self->descriptor, from + (rest - tail)) != 0)
        dprintf(self->descriptor, "\n");
}

static bool open_file(hp_ctx *c, metrics *self) {
    if (self->is_open)
        return true;
    /* A FIFO that nobody reads is an error, not a wait. */
    self->descriptor =
        open(self->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, DEFFILEMODE);
    self->is_open = self->descriptor >= 0;
    if (!self->is_open)
        return CTX_FAIL(c, HP_ERROR_FILE, "cannot open the metrics file %s: %s", self->path,
                        strerror(errno));
    drop_torn_line(self);
    return true;
}

bool metrics_init(hp_ctx *c, metrics *self, const char *path) {
    self->path = memory_copy_text(c, path);
    return self->path && (!hp_job_leads(c) || open_file(c, self));
}

void metrics_close(hp_ctx *c, metrics *self) {
    if (self->is_open)
        close(self->descriptor);
    memory_free(c, self->path);
    json_decref(self->recorded);
}

/* Gives the file's last line in *out, for json_decref; or NULL if that is not JSON. False if the
 * file cannot be read back, as a pipe cannot. */
static bool read_last_line(const metrics *self, json_t **out) {
    char tail[METRICS_LINE_SIZE + 1];
    *out = NULL;
    if (read_tail(self, tail) < 0)
        return false;
    size_t length = strlen(tail);
    const char *line_end = length > 0 ? memrchr(tail, '\n', length - 1) : NULL;
    const char *line = line_end ? line_end + 1 : tail;
    *out = json_plain_loadb(line, strlen(line), 0, NULL);
    return true;
}

/* What cannot be read back is taken to have the line. */
static bool lacks_last_step(const metrics *self) {
    json_t *written;
    if (self->last.length == 0 || !read_last_line(self, &written))
        return false;
    json_t *last = json_plain_loadb(self->last.text, self->last.length, 0, NULL);
    bool has_it = json_equal(json_object_get(written, "step"), json_object_get(last, "step"));
    json_decref(written);
    json_decref(last);
    return !has_it;
}

bool metrics_take_over(hp_ctx *c, metrics *self) {
    if (!self->path || !open_file(c, self))
        return ctx_ok(c);
    if (lacks_last_step(self))
        metrics_write_last(self);
    return metrics_check(c, self);
}

bool metrics_is_done(const metrics *self) {
    struct stat status;
    if (!self->is_open || fstat(self->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    json_t *written;
    bool is_done = !read_last_line(self, &written) || json_object_get(written, "done");
    json_decref(written);
    return is_done;
}

/* JSON has no infinities. */
static json_t *to_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

/* A later release's field must not join these, as a program may have recorded its name. */
static bool is_reserved(const char *name) {
    static const char *const NAMES[] = {"step",         "time",         "loss",         "grad_norm",
                                        "lr",           "step_ms",      "wait_ms",      "vote_ms",
                                        "tokens_per_s", "workers",      "skipped",      "done",
                                        "steps",        "weights_hash", "peak_rss_mib", "version"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(name, NAMES[i]) == 0)
            return true;
    return false;
}

void metrics_record(hp_ctx *c, metrics *self, const char *name, double value) {
    if (!text_is_name(name) || json_object_size(self->recorded) == MOST_RECORDED) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a line of the metrics takes up to %d numbers, with printable names",
                      MOST_RECORDED);
        return;
    }
    if (is_reserved(name)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the metrics use the name %s themselves", name);
        return;
    }
    if (self->path && !self->recorded)
        self->recorded = json_object();
    if (self->path && json_object_set_new(self->recorded, name, to_number(value)) != 0)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the metrics");
}

void metrics_forget_recorded(metrics *self) {
    json_object_clear(self->recorded);
}

void metrics_pack_recorded(const metrics *self, metrics_line *out) {
    size_t length = json_plain_dumpb(self->recorded, out->text, sizeof out->text, 0);
    out->length = length <= sizeof out->text ? length : 0;
}

void metrics_unpack_recorded(metrics *self, const metrics_line *packed) {
    json_decref(self->recorded);
    self->recorded = json_plain_loadb(packed->text, packed->length, 0, NULL);
}

/* Makes `last` of the fields, which it takes over. */
static void compose(metrics *self, json_t *fields, bool adds_recorded) {
    metrics_line *line = &self->last;
    json_object_set_new(fields, "version", json_integer(FORMAT_VERSION));
    if (adds_recorded) {
        json_object_update(fields, self->recorded);
        metrics_forget_recorded(self);
    }
    size_t length = fields ? json_plain_dumpb(fields, line->text, sizeof line->text - 1,
                                              JSON_REAL_PRECISION(SIGNIFICANT_DIGITS))
                           : 0;
    json_decref(fields);
    line->length = 0;
    if (length == 0 || length >= sizeof line->text) {
        self->write_error = ENOMEM;
        return;
    }
    line->text[length] = '\n';
    line->length = length + 1;
}

/* Waits for room in a pipe that is full. False with errno. */
static bool wait_for_reader(int descriptor) {
    errno = ETIMEDOUT;
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1,
                                   READER_PATIENCE_MS)) > 0;
}

void metrics_write_last(metrics *self) {
    for (size_t done = 0; self->is_open && done < self->last.length;) {
        long written = TEMP_FAILURE_RETRY(
            write(self->descriptor, self->last.text + done, self->last.length - done));
        if (written < 0 && (errno != EAGAIN || !wait_for_reader(self->descriptor))) {
            self->write_error = errno;
            off_t end = lseek(self->descriptor, 0, SEEK_CUR);
            if (done > 0 && end >= 0 && ftruncate(self->descriptor, end - (off_t)done) != 0)
                self->write_error = errno;
            return;
        }
        done += (size_t)max_i64(written, 0);
    }
}

static double to_thousandths(double value) {
    return round(value * 1000) / 1000;
}

void metrics_compose_step(metrics *self, const hp_step_report *report, bool adds_recorded) {
    if (!self->path)
        return;
    json_t *fields = json_pack("{sI sf so so sf sf sf sf sf sI}", "step", (json_int_t)report->step,
                               "time", clock_unix(), "loss", to_number(report->loss), "grad_norm",
                               to_number(report->grad_norm), "lr", report->learning_rate, "step_ms",
                               to_thousandths(report->seconds * MILLISECONDS), "wait_ms",
                               to_thousandths(report->wait_seconds * MILLISECONDS), "vote_ms",
                               to_thousandths(report->vote_seconds * MILLISECONDS), "tokens_per_s",
                               to_thousandths((double)report->tokens / report->seconds), "workers",
                               (json_int_t)report->workers);
    if (report->device_waits > 0 || report->host_ops > 0) {
        json_object_set_new(fields, "device_waits", json_integer(report->device_waits));
        json_object_set_new(fields, "host_ops", json_integer(report->host_ops));
    }
    if (report->is_skipped)
        json_object_set_new(fields, "skipped", json_true());
    compose(self, fields, adds_recorded);
}

void metrics_write_done(metrics *self, int64_t steps, const hp_run_report *report) {
    if (!self->path)
        return;
    compose(self,
            json_pack("{sb sI sf ss sf}", "done", true, "steps", (json_int_t)steps, "time",
                      clock_unix(), "weights_hash",
                      phrase_format("%016" PRIx64, report->weights_hash).text, "peak_rss_mib",
                      to_thousandths((double)report->peak_rss_bytes / MIB)),
            true);
    metrics_write_last(self);
    metrics_note_written(self);
}

bool metrics_check(hp_ctx *c, const metrics *self) {
    return self->write_error == 0 ||
           CTX_FAIL(c, HP_ERROR_FILE, "cannot write to the metrics file %s: %s", self->path,
                    strerror(self->write_error));
}
