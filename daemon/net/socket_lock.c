/* Locks the path of a Unix socket, with flock on a file beside it. */
#include "daemon/net/socket_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/program/must.h"
#include "common/text/text.h"
#include "common/wire/wire.h"

struct socket_lock {
    char *socket_path;
    char *lock_path;
    int lock;
};

static bool lock_path(socket_lock *self, failure *why) {
    struct stat found;
    if (lstat(self->socket_path, &found) == 0 && !S_ISSOCK(found.st_mode))
        return FAIL(why, "cannot listen on %s: it exists and is not a socket", self->socket_path);
    self->lock =
        open(self->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (self->lock < 0)
        return FAIL(why, "cannot listen on %s: %s", self->socket_path, strerror(errno));
    /* A lock on a file that its last owner has just removed would exclude nobody. */
    if (flock(self->lock, LOCK_EX | LOCK_NB) == 0 && fstat(self->lock, &found) == 0 &&
        found.st_nlink > 0)
        return true;
    close(self->lock);
    self->lock = -1;
    return FAIL(why, "another hpd listens on %s", self->socket_path);
}

socket_lock *socket_lock_acquire(const char *address, failure *why) {
    socket_lock *self = must_allocate(1, sizeof *self);
    self->lock = -1;
    const char *path = wire_after_scheme(address, WIRE_IPC);
    if (!path)
        return self;
    self->socket_path = must_format("%s", path);
    self->lock_path = must_format("%s.lock", path);
    if (lock_path(self, why))
        return self;
    socket_lock_release(self);
    return NULL;
}

void socket_lock_release(void *item) {
    socket_lock *self = item;
    if (self->lock >= 0) {
        unlink(self->socket_path);
        unlink(self->lock_path);
        close(self->lock);
    }
    free(self->socket_path);
    free(self->lock_path);
    free(self);
}

void socket_remove_folder(const char *address) {
    const char *path = wire_after_scheme(address, WIRE_IPC);
    if (path)
        rmdir(dirname(phrase_format("%s", path).text));
}
