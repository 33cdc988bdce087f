/* The swap file of activation offload: places extents in it, and serves their reads and writes. */
#include "runtime/swap_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "runtime/context.h"
#include "runtime/thread.h"

enum { PAGE_BYTES = 4096 };

struct swap_file {
    int descriptor;
    swap_extent ends; /* the sentinel of the ring of extents, which is in order of offset */
    int64_t used_bytes;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    swap_extent *queue;
    bool stopping;
};

static int transfer(int descriptor, const swap_extent *part) {
    for (size_t done = 0; done < part->bytes;) {
        char *data = (char *)part->data + done;
        off_t offset = part->offset + (off_t)done;
        ssize_t moved = part->is_write ? pwrite(descriptor, data, part->bytes - done, offset)
                                       : pread(descriptor, data, part->bytes - done, offset);
        if (moved > 0)
            done += (size_t)moved;
        else if (moved == 0 || errno != EINTR)
            return moved == 0 ? EIO : errno;
    }
    return 0;
}

static void *serve(void *argument) {
    swap_file *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        swap_extent *part = self->queue;
        if (!part) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        self->queue = part->next_queued;
        pthread_mutex_unlock(&self->lock);
        int error = transfer(self->descriptor, part);
        pthread_mutex_lock(&self->lock);
        part->error = error;
        part->is_pending = false;
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* Not every file system has O_TMPFILE. */
static int create_unlinked(const char *folder) {
    int descriptor = open(folder, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor >= 0 || errno != EOPNOTSUPP)
        return descriptor;
    char path[PATH_MAX] = "";
    text_append(path, sizeof path, "%s/hp-swap-XXXXXX", folder);
    descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(path);
    return descriptor;
}

static void destroy(hp_ctx *c, swap_file *self) {
    if (self->descriptor >= 0)
        close(self->descriptor);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    memory_free(c, self);
}

swap_file *swap_file_open(hp_ctx *c, const char *folder) {
    swap_file *self = memory_array(c, 1, sizeof *self);
    if (!self)
        return NULL;
    self->ends.below = &self->ends;
    self->ends.above = &self->ends;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    self->descriptor = create_unlinked(folder);
    if (self->descriptor < 0)
        ctx_set_error(c, HP_ERROR_FILE, "cannot create a swap file in %s: %s", folder,
                      strerror(errno));
    else if (!thread_start(&self->thread, "hp-swap", serve, self))
        ctx_set_error(c, HP_ERROR_MEMORY, "cannot start the thread that swaps");
    if (!ctx_ok(c)) {
        destroy(c, self);
        return NULL;
    }
    struct statfs system;
    if (fstatfs(self->descriptor, &system) == 0 && system.f_type == TMPFS_MAGIC)
        ctx_warn(c, "%s is kept in memory (tmpfs), so swapping to it saves none", folder);
    return self;
}

void swap_file_close(hp_ctx *c, swap_file *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    destroy(c, self);
}

static int64_t room_for(const swap_extent *part) {
    return round_up((int64_t)part->bytes, PAGE_BYTES);
}

static int64_t end_of(const swap_extent *part) {
    return part->offset + room_for(part);
}

/* The extent above which a new one fits. Backward frees the newest first, so gaps are rare, and
 * they are searched only once they are half of the file. */
static swap_extent *find_gap(swap_file *self, int64_t room) {
    swap_extent *highest = self->ends.below;
    if (end_of(highest) <= 2 * self->used_bytes)
        return highest;
    swap_extent *below = &self->ends;
    while (below != highest && below->above->offset - end_of(below) < room)
        below = below->above;
    return below;
}

static void start(swap_file *self, swap_extent *part, void *data, bool is_write) {
    pthread_mutex_lock(&self->lock);
    part->data = data;
    part->is_write = is_write;
    part->is_pending = true;
    part->next_queued = NULL;
    swap_extent **link = &self->queue;
    while (*link)
        link = &(*link)->next_queued;
    *link = part;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void swap_file_write(swap_file *self, swap_extent *part, void *data) {
    part->below = find_gap(self, room_for(part));
    part->above = part->below->above;
    part->offset = end_of(part->below);
    part->below->above = part;
    part->above->below = part;
    self->used_bytes += room_for(part);
    start(self, part, data, true);
}

void swap_file_read(swap_file *self, swap_extent *part, void *data) {
    start(self, part, data, false);
}

int swap_file_wait(swap_file *self, swap_extent *part) {
    pthread_mutex_lock(&self->lock);
    while (part->is_pending)
        pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
    return part->error;
}

void swap_file_remove(swap_file *self, swap_extent *part) {
    pthread_mutex_lock(&self->lock);
    swap_extent **link = &self->queue;
    while (*link && *link != part)
        link = &(*link)->next_queued;
    if (*link) {
        *link = part->next_queued;
        part->is_pending = false;
    }
    pthread_mutex_unlock(&self->lock);
    swap_file_wait(self, part);
    part->below->above = part->above;
    part->above->below = part->below;
    self->used_bytes -= room_for(part);
}
