/* Preloaded into workers, it holds the first that comes to a chosen call on a file, so that a fault
 * can strike just then. TRIPWIRE names a symbolic link, whose text is a pattern for the call and
 * its path, as in "rename /out/manifest.json". The worker renames the link to TRIPWIRE.PID, and
 * waits until that is gone. */
#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static void pass(const char *call, const char *path) {
    const char *wire = getenv("TRIPWIRE");
    char pattern[PATH_MAX] = "";
    char text[2 * PATH_MAX];
    if (!wire || readlink(wire, pattern, sizeof pattern - 1) < 0)
        return;
    snprintf(text, sizeof text, "%s %s", call, path);
    if (fnmatch(pattern, text, 0) != 0)
        return;
    snprintf(text, sizeof text, "%s.%d", wire, getpid());
    if (REAL(rename)(wire, text) != 0)
        return;
    while (lstat(text, &(struct stat){0}) == 0)
        usleep(1000);
}

EXPORTED int open(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode =
        flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    pass((flags & O_ACCMODE) == O_RDONLY ? "read" : "write", path);
    return REAL(open)(path, flags, mode);
}

EXPORTED int rename(const char *from, const char *to) {
    pass("rename", to);
    return REAL(rename)(from, to);
}

EXPORTED int unlink(const char *path) {
    pass("unlink", path);
    return REAL(unlink)(path);
}
