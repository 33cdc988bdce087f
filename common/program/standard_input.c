/* Copies standard input to a temporary file, and makes that file descriptor 0. */
#include "common/program/standard_input.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/program/must.h"

enum { COPIED_AT_ONCE = 1 << 16 };

/* /tmp is often in memory, and data may be larger. */
static const char *temporary_folder(void) {
    const char *given = getenv("TMPDIR");
    return given && *given ? given : "/var/tmp";
}

static bool reject_folder(failure *why) {
    return FAIL(why, "cannot keep standard input in %s: %s; set TMPDIR", temporary_folder(),
                strerror(errno));
}

bool standard_input_is_named(const char *path) {
    return strcmp(path, "-") == 0 || strcmp(path, STANDARD_INPUT_PATH) == 0;
}

bool standard_input_reset(failure *why) {
    char *name = must_format("%s/hp-input-XXXXXX", temporary_folder());
    int made = mkostemp(name, O_CLOEXEC);
    bool is_made =
        (made >= 0 && unlink(name) == 0 && dup2(made, STDIN_FILENO) >= 0) || reject_folder(why);
    if (made >= 0)
        close(made);
    free(name);
    return is_made;
}

bool standard_input_append(const void *bytes, size_t count, failure *why) {
    for (size_t done = 0; done < count;) {
        long written =
            TEMP_FAILURE_RETRY(write(STDIN_FILENO, (const char *)bytes + done, count - done));
        if (written < 0)
            return reject_folder(why);
        done += (size_t)written;
    }
    return true;
}

/* It waits with poll, since the program that made a pipe may have made it non-blocking. */
static bool copy_from(int source, failure *why) {
    char bytes[COPIED_AT_ONCE];
    for (long got; (got = read(source, bytes, sizeof bytes)) != 0;) {
        if (got < 0 && errno != EAGAIN && errno != EINTR)
            return FAIL(why, "cannot read standard input: %s", strerror(errno));
        if (got < 0)
            poll(&(struct pollfd){.fd = source, .events = POLLIN}, 1, -1);
        else if (!standard_input_append(bytes, (size_t)got, why))
            return false;
    }
    return true;
}

static bool is_whole_file(void) {
    struct stat status;
    return fstat(STDIN_FILENO, &status) == 0 && S_ISREG(status.st_mode) &&
           lseek(STDIN_FILENO, 0, SEEK_CUR) == 0 && access(STANDARD_INPUT_PATH, R_OK) == 0;
}

bool standard_input_spool(failure *why) {
    if (is_whole_file())
        return true;
    if (isatty(STDIN_FILENO))
        return standard_input_reset(why);
    int source = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    if (source < 0)
        return FAIL(why, "cannot read standard input: %s", strerror(errno));
    bool is_copied = standard_input_reset(why) && copy_from(source, why);
    close(source);
    return is_copied;
}

int64_t standard_input_size(void) {
    struct stat status;
    return fstat(STDIN_FILENO, &status) == 0 ? status.st_size : 0;
}
