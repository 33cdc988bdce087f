/* What all of hptrain's modules share: reporting errors, and the place of a run's checkpoints. */
#include "hptrain/invocation/run.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/failure.h"

PRINTF_LIKE(3, 0)
static hp_status fail_with(hp_ctx *c, hp_status status, const char *format, va_list arguments) {
    failure why;
    vsnprintf(why.text, sizeof why.text, format, arguments);
    return hp_fail(c, status, why.text);
}

hp_status run_fail(hp_ctx *c, hp_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status = fail_with(c, status, format, arguments);
    va_end(arguments);
    return status;
}

hp_status run_reject_flags(hp_ctx *c, hptrain_run *self, const char *format, ...) {
    self->is_misused = self->is_misused || hp_check(c) == HP_OK;
    va_list arguments;
    va_start(arguments, format);
    hp_status status = fail_with(c, HP_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    return status;
}

bool run_reports_setup(hp_ctx *c) {
    return hp_check(c) == HP_OK && (hp_job_is_newcomer(c) ? hp_job_rank(c) == 0 : hp_job_leads(c));
}

hp_status run_flush_output(hp_ctx *c) {
    if (fflush(stdout) != 0 || ferror(stdout))
        hp_fail(c, HP_ERROR_FILE, "cannot write to standard output");
    return hp_check(c);
}

hp_status run_write_text(hp_ctx *c, const char *path, const char *text) {
    file_path own = path_format("%s.%" PRId64, path, hp_job_rank(c));
    failure why;
    if (!file_write(own.text, text, strlen(text), &why))
        return hp_fail(c, HP_ERROR_FILE, why.text);
    if (rename(own.text, path) != 0)
        run_fail(c, HP_ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
    return hp_check(c);
}

file_path run_default_folder(uint64_t hash) {
    return path_format("runs/%016" PRIx64, hash);
}

file_path run_checkpoints_path(const char *out) {
    return path_in(out, "checkpoints");
}
