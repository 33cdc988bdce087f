/* Closes descriptors in the child of a fork. ZeroMQ closes its own without notice, and their
 * numbers are used again, so each is known by its inode. */
#include "comm/control/fork_guard.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/array.h"

typedef struct file_identity {
    dev_t device;
    ino_t inode; /* 0 for a descriptor that is not guarded */
} file_identity;

static pthread_once_t installed = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static file_identity *guarded; /* by descriptor */
static size_t capacity;
static unsigned depth;

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void release_lock(void) {
    pthread_mutex_unlock(&lock);
}

static void close_in_child(void) {
    for (size_t descriptor = 0; descriptor < capacity; descriptor++) {
        const file_identity *known = &guarded[descriptor];
        struct stat found;
        if (known->inode != 0 && fstat((int)descriptor, &found) == 0 &&
            found.st_dev == known->device && found.st_ino == known->inode)
            close((int)descriptor);
    }
    depth++;
    release_lock();
}

static void install(void) {
    pthread_atfork(take_lock, release_lock, close_in_child);
}

void fork_guard_add(int descriptor) {
    struct stat found;
    if (descriptor < 0 || fstat(descriptor, &found) != 0)
        return;
    pthread_once(&installed, install);
    take_lock();
    file_identity *grown = array_reserve(guarded, &capacity, (size_t)descriptor + 1, sizeof *grown);
    if (grown) {
        guarded = grown;
        guarded[descriptor] = (file_identity){.device = found.st_dev, .inode = found.st_ino};
    }
    release_lock();
}

unsigned fork_guard_depth(void) {
    return depth;
}
