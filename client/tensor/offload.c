/* Activation offload: writes saved tensors out behind the forward, prefetches them ahead of
 * backward, and bounds the memory that is in transit. The CPU's go to the swap file, and a GPU's to
 * pinned host memory. */
#include "tensor/offload.h"

#include <string.h>

#include "device/gpu.h"
#include "runtime/swap_file.h"

/* How much may wait to be written, and how much is prefetched. One storage may always be. */
static const size_t WINDOW_BYTES = 8 * MIB;
static const size_t SMALLEST_BYTES = 4 * KIB;

/* A view of less than this part of a storage is of something that stays anyway, such as data. */
enum { SMALLEST_SHARE = 8 };

typedef enum offload_state { WRITING, STORED, READING, UNWRITTEN } offload_state;

/* The context's offloaded storages, in the order of offloading. */
typedef struct offload_queue {
    object base;
    swap_file *file; /* made for the first storage that is on the CPU */
    offloaded_storage *newest;
    offloaded_storage *oldest_writing; /* all newer ones are being written too */
    size_t writing_bytes;
} offload_queue;

struct offloaded_storage {
    object base;
    offload_queue *queue;
    offloaded_storage *older;
    offloaded_storage *newer;
    offload_state state;
    storage *resident; /* weak: the contents, for as long as anything keeps them in memory */
    storage *held;     /* a reference to `resident`, while this keeps it in memory */
    const device *device;
    swap_extent extent;
    void *pinned;    /* the contents of a GPU's storage, in place of the extent's */
    storage *mirror; /* owned: the mirror that it had, or NULL */
    uint64_t serial;
    uint64_t origin;
    uint32_t version;
};

static bool uses_file(const offloaded_storage *self) {
    return self->device->has_host_memory;
}

static void finalize_queue(hp_ctx *c, void *self) {
    swap_file_close(c, ((offload_queue *)self)->file);
    c->tensor->offload_queue = NULL;
}

static offload_queue *open_queue(hp_ctx *c, bool needs_file) {
    if (!c->tensor->offload_queue)
        c->tensor->offload_queue =
            object_own(c, object_create(c, sizeof(offload_queue), finalize_queue));
    if (c->tensor->offload_queue && needs_file && !c->tensor->offload_queue->file)
        c->tensor->offload_queue->file = swap_file_open(c, c->swap_folder);
    return ctx_ok(c) ? c->tensor->offload_queue : NULL;
}

static void stop_counting_write(offloaded_storage *self) {
    self->queue->writing_bytes -= self->extent.bytes;
    if (self->queue->oldest_writing == self)
        self->queue->oldest_writing = self->newer;
}

static void finalize(hp_ctx *c, void *object_pointer) {
    offloaded_storage *self = object_pointer;
    if (uses_file(self))
        swap_file_remove(self->queue->file, &self->extent);
    else if (self->pinned)
        gpu_free_pinned(self->device->gpu, self->pinned);
    c->tensor->offloaded_bytes -= self->extent.bytes;
    if (self->state == WRITING)
        stop_counting_write(self);
    if (self->older)
        self->older->newer = self->newer;
    *(self->newer ? &self->newer->older : &self->queue->newest) = self->older;
    if (self->resident && self->resident->weak_reference == &self->resident)
        self->resident->weak_reference = NULL;
    object_release(c, self->mirror);
    object_release(c, self->held);
    object_release(c, self->queue);
}

/* A GPU's copies take their turn among its kernels, so the host need not wait for those. */
static int wait_for(offloaded_storage *self) {
    return uses_file(self) ? swap_file_wait(self->queue->file, &self->extent) : 0;
}

static void release_contents(hp_ctx *c, offloaded_storage *self) {
    object_release(c, self->held);
    self->held = NULL;
}

static void hold(offloaded_storage *self) {
    if (!self->held)
        self->held = object_retain(self->resident);
}

/* Contents that were changed in place stay, so that backward notices. */
void offload_evict(hp_ctx *c, offloaded_storage *self) {
    if (self->state == STORED && self->held && self->held->version == self->version)
        release_contents(c, self);
}

static void finish_write(hp_ctx *c, offloaded_storage *self) {
    int error = wait_for(self);
    stop_counting_write(self);
    self->state = error ? UNWRITTEN : STORED;
    offload_evict(c, self);
    if (error)
        ctx_set_error(c, HP_ERROR_FILE,
                      "cannot swap %s out to %s: %s; make room there, or swap "
                      "to another folder",
                      phrase_bytes((double)self->extent.bytes).text, c->swap_folder,
                      strerror(error));
}

bool offload_flush(hp_ctx *c) {
    while (c->tensor->offload_queue && c->tensor->offload_queue->oldest_writing)
        finish_write(c, c->tensor->offload_queue->oldest_writing);
    return ctx_ok(c);
}

bool offload_is_worthwhile(const storage *contents, size_t bytes_viewed) {
    bool is_mostly_unused =
        !contents->weak_reference && bytes_viewed < contents->bytes / SMALLEST_SHARE;
    return !contents->is_foreign && !contents->is_parameter && contents->bytes >= SMALLEST_BYTES &&
           !is_mostly_unused;
}

static void set_resident(offloaded_storage *self, storage *contents) {
    self->resident = contents;
    contents->weak_reference = &self->resident;
    hold(self);
}

static void start_write(hp_ctx *c, offloaded_storage *self) {
    offload_queue *queue = self->queue;
    self->older = queue->newest;
    if (self->older)
        self->older->newer = self;
    queue->newest = self;
    if (!queue->oldest_writing)
        queue->oldest_writing = self;
    queue->writing_bytes += self->extent.bytes;
    c->tensor->offloaded_bytes += self->extent.bytes;
    if (c->tensor->offloaded_bytes > c->tensor->offloaded_peak_bytes)
        c->tensor->offloaded_peak_bytes = c->tensor->offloaded_bytes;
    if (uses_file(self))
        swap_file_write(queue->file, &self->extent, self->held->data);
    else if (self->pinned)
        gpu_download_async(c, self->device->gpu, self->pinned, self->held->data,
                           self->extent.bytes);
    while (queue->writing_bytes > WINDOW_BYTES && queue->oldest_writing != self)
        finish_write(c, queue->oldest_writing);
}

offloaded_storage *offload_start(hp_ctx *c, storage *contents) {
    if (contents->weak_reference) {
        offloaded_storage *earlier = (offloaded_storage *)((char *)contents->weak_reference -
                                                           offsetof(offloaded_storage, resident));
        if (earlier->version == contents->version)
            return object_retain(earlier);
        hold(earlier); /* for good, as it loses its weak reference to the contents */
    }
    gpu *source = contents->device->gpu;
    void *pinned = source ? gpu_allocate_pinned(c, source, contents->bytes) : NULL;
    offload_queue *queue = open_queue(c, contents->device->has_host_memory);
    offloaded_storage *self = queue ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self) {
        if (pinned)
            gpu_free_pinned(source, pinned);
        return NULL;
    }
    self->queue = object_retain(queue);
    self->extent.bytes = contents->bytes;
    self->serial = contents->serial;
    self->origin = contents->origin;
    self->version = contents->version;
    self->device = contents->device;
    self->pinned = pinned;
    self->mirror = object_retain(storage_mirror(contents));
    set_resident(self, contents);
    start_write(c, self);
    return self;
}

void offload_prefetch(hp_ctx *c, offloaded_storage *self) {
    if (self->resident || !ctx_ok(c))
        return;
    storage *contents = storage_create(c, self->extent.bytes, self->device);
    if (!contents)
        return;
    contents->serial = self->serial;
    contents->origin = self->origin;
    contents->version = self->version;
    storage_set_mirror(c, contents, self->mirror);
    set_resident(self, contents);
    object_release(c, contents);
    self->state = READING;
    if (uses_file(self))
        swap_file_read(self->queue->file, &self->extent, contents->data);
    else if (self->pinned)
        gpu_upload_async(c, self->device->gpu, contents->data, self->pinned, self->extent.bytes);
}

static void finish_read(hp_ctx *c, offloaded_storage *self) {
    int error = wait_for(self);
    self->state = STORED;
    if (!error)
        return;
    release_contents(c, self);
    ctx_set_error(c, HP_ERROR_FILE, "cannot swap %s in from %s: %s",
                  phrase_bytes((double)self->extent.bytes).text, c->swap_folder, strerror(error));
}

storage *offload_fetch(hp_ctx *c, offloaded_storage *self) {
    offload_prefetch(c, self);
    hold(self);
    size_t ahead = 0;
    for (offloaded_storage *next = self->older; next && ahead < WINDOW_BYTES; next = next->older) {
        offload_prefetch(c, next);
        ahead += next->extent.bytes;
    }
    if (self->state == READING)
        finish_read(c, self);
    return ctx_ok(c) ? self->held : NULL;
}
