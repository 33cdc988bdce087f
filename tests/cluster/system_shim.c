/* Preloaded, it changes or watches what the system does, as these variables ask:
 *
 *   CLOCK_STEP     a file with the seconds by which the wall clock is moved
 *   NO_FLOCK       flock fails, as on a network file system without locks
 *   SYNC_LOG       a file that gets the path of whatever is synced
 *   SLOW_BUFFERS   threads other than the first take long to map one of OpenBLAS's buffers, so that
 *                  all are inside it at once, as on a host with a CPU for each */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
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

__attribute__((visibility("default"))) int flock(int fd, int operation) {
    if (!getenv("NO_FLOCK"))
        return (int)syscall(SYS_flock, fd, operation);
    errno = ENOLCK;
    return -1;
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

__attribute__((visibility("default"))) void *mmap(void *addr, size_t len, int prot, int flags,
                                                  int fd, off_t offset) {
    enum { BUFFER_MIB = 128, MIB_BITS = 20 };
    if (len >> MIB_BITS == BUFFER_MIB && prot != PROT_NONE && gettid() != getpid() &&
        getenv("SLOW_BUFFERS"))
        sleep(1);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the system call gives an address as a number
    return (void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset);
}
