/* Preloaded, it moves the wall clock by the seconds in the file CLOCK_STEP names, and appends the
 * path of whatever is synced to the file SYNC_LOG names. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long read_step(void) {
    const char *path = getenv("CLOCK_STEP");
    char digits[32] = "";
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return 0;
    long length = read(file, digits, sizeof digits - 1);
    close(file);
    return length > 0 ? strtol(digits, NULL, 10) : 0;
}

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock_id, struct timespec *tp) {
    int status = (int)syscall(SYS_clock_gettime, clock_id, tp);
    if (status == 0 && clock_id == CLOCK_REALTIME)
        tp->tv_sec += read_step();
    return status;
}

__attribute__((visibility("default"))) int fsync(int fd) {
    const char *log = getenv("SYNC_LOG");
    char link[PATH_MAX];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    FILE *out = log && readlink(link, path, sizeof path - 1) > 0 ? fopen(log, "ae") : NULL;
    if (out) {
        fprintf(out, "%s\n", path);
        fclose(out);
    }
    return (int)syscall(SYS_fsync, fd);
}
