/* Preloaded into a worker, it spoils one change to the disk. It counts the calls on checkpoints,
 * or on paths with FAULT_ON in them, from the first whose path has FAULT_FROM in it. At number
 * FAULT_AT it makes the file FAULT_MARK, and then as FAULT says: `kill`s or `stop`s the process,
 * finds the disk `full`, or `hold`s until that file goes. With `slow`, every such call takes long.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

enum { SLOW_MICROSECONDS = 50000 };

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static bool fails(const char *path) {
    static atomic_long calls;
    const char *subject = *setting("FAULT_ON") ? setting("FAULT_ON") : "/step-";
    if (strstr(path, subject) && strcmp(setting("FAULT"), "slow") == 0)
        usleep(SLOW_MICROSECONDS);
    if (!strstr(path, subject) || (calls == 0 && !strstr(path, setting("FAULT_FROM"))) ||
        ++calls != strtol(setting("FAULT_AT"), NULL, 10))
        return false;
    close(creat(setting("FAULT_MARK"), S_IRUSR));
    if (strcmp(setting("FAULT"), "kill") == 0)
        kill(getpid(), SIGKILL);
    if (strcmp(setting("FAULT"), "stop") == 0)
        kill(getpid(), SIGSTOP);
    while (strcmp(setting("FAULT"), "hold") == 0 && access(setting("FAULT_MARK"), F_OK) == 0)
        usleep(1000);
    errno = ENOSPC;
    return strcmp(setting("FAULT"), "full") == 0;
}

static bool fails_on(int descriptor) {
    char link[PATH_MAX];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && fails(path);
}

EXPORTED ssize_t write(int descriptor, const void *data, size_t count) {
    return fails_on(descriptor) ? -1 : REAL(write)(descriptor, data, count);
}

EXPORTED int fsync(int descriptor) {
    return fails_on(descriptor) ? -1 : REAL(fsync)(descriptor);
}

EXPORTED int rename(const char *from, const char *to) {
    return fails(to) ? -1 : REAL(rename)(from, to);
}

EXPORTED int mkdir(const char *path, mode_t mode) {
    return fails(path) ? -1 : REAL(mkdir)(path, mode);
}

EXPORTED int unlink(const char *path) {
    return fails(path) ? -1 : REAL(unlink)(path);
}
