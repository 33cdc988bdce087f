/* Locks the paths of Unix sockets. */
#include "daemon/net/claim.h"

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

struct path_claim {
    char *socket_path;
    char *lock_path;
    int lock;
};

static bool lock_path(path_claim *claim, failure *why) {
    struct stat found;
    if (lstat(claim->socket_path, &found) == 0 && !S_ISSOCK(found.st_mode))
        return FAIL(why, "cannot listen on %s: it exists and is not a socket", claim->socket_path);
    claim->lock =
        open(claim->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (claim->lock < 0)
        return FAIL(why, "cannot listen on %s: %s", claim->socket_path, strerror(errno));
    /* A lock on a file that its last owner has just removed would exclude nobody. */
    if (flock(claim->lock, LOCK_EX | LOCK_NB) == 0 && fstat(claim->lock, &found) == 0 &&
        found.st_nlink > 0)
        return true;
    close(claim->lock);
    claim->lock = -1;
    return FAIL(why, "another hpd listens on %s", claim->socket_path);
}

path_claim *claim_acquire(const char *address, failure *why) {
    path_claim *claim = must_allocate(1, sizeof *claim);
    claim->lock = -1;
    const char *path = wire_after_scheme(address, WIRE_IPC);
    if (!path)
        return claim;
    claim->socket_path = must_format("%s", path);
    claim->lock_path = must_format("%s.lock", path);
    if (lock_path(claim, why))
        return claim;
    claim_release(claim);
    return NULL;
}

void claim_release(void *claim) {
    path_claim *self = claim;
    if (self->lock >= 0) {
        unlink(self->socket_path);
        unlink(self->lock_path);
        close(self->lock);
    }
    free(self->socket_path);
    free(self->lock_path);
    free(self);
}

void claim_remove_folder(const char *address) {
    const char *path = wire_after_scheme(address, WIRE_IPC);
    if (path)
        rmdir(dirname(phrase_format("%s", path).text));
}
