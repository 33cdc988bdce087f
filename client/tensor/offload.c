/* Keeps the parcels in order of sending, and bounds the memory that is in transit. */
#include "tensor/offload.h"

#include <string.h>

#include "runtime/swap_file.h"

/* What may wait to be written, and what is read ahead: this much, or else one parcel. */
static const size_t WINDOW_BYTES = 8 * MIB;
static const size_t SMALLEST_BYTES = 4 * KIB;

enum {
    SMALLEST_SHARE = 8
}; /* a smaller view is of something that is kept anyway, such as the data */

typedef enum offload_state { WRITING, STORED, READING, UNWRITTEN } offload_state;

/* The context's parcels. */
typedef struct offload_queue {
    object base;
    swap_file *file; /* made for the first parcel that is not on meta */
    offloaded_storage *newest;
    offloaded_storage *oldest_writing; /* all newer ones are being written too */
    size_t writing_bytes;
} offload_queue;

struct offloaded_storage {
    object base;
    offload_queue *home;
    offloaded_storage *older;
    offloaded_storage *newer;
    offload_state state;
    storage *present; /* uncounted: the contents, for as long as anything keeps them in memory */
    storage *held;    /* the same, while this parcel does */
    extent place;
    uint64_t serial;
    uint64_t origin;
    uint32_t version;
    bool is_meta;
};

static void finalize_depot(hp_ctx *c, void *self) {
    swap_file_close(c, ((offload_queue *)self)->file);
    c->tensor->offload_queue = NULL;
}

static offload_queue *open_depot(hp_ctx *c, bool needs_file) {
    if (!c->tensor->offload_queue)
        c->tensor->offload_queue =
            object_own(c, object_create(c, sizeof(offload_queue), finalize_depot));
    if (c->tensor->offload_queue && needs_file && !c->tensor->offload_queue->file)
        c->tensor->offload_queue->file = swap_file_open(c, c->swap_folder);
    return ctx_ok(c) ? c->tensor->offload_queue : NULL;
}

static void stop_counting_write(offloaded_storage *self) {
    self->home->writing_bytes -= self->place.bytes;
    if (self->home->oldest_writing == self)
        self->home->oldest_writing = self->newer;
}

static void finalize(hp_ctx *c, void *object_pointer) {
    offloaded_storage *self = object_pointer;
    if (!self->is_meta)
        swap_file_remove(self->home->file, &self->place);
    if (self->state == WRITING)
        stop_counting_write(self);
    if (self->older)
        self->older->newer = self->newer;
    *(self->newer ? &self->newer->older : &self->home->newest) = self->older;
    if (self->present && self->present->weak_reference == &self->present)
        self->present->weak_reference = NULL;
    object_release(c, self->held);
    object_release(c, self->home);
}

static int wait_for(offloaded_storage *self) {
    return self->is_meta ? 0 : swap_file_wait(self->home->file, &self->place);
}

static void let_go(hp_ctx *c, offloaded_storage *self) {
    object_release(c, self->held);
    self->held = NULL;
}

static void hold(offloaded_storage *self) {
    if (!self->held)
        self->held = object_retain(self->present);
}

/* Contents that were changed in place stay, so that backward notices. */
void offload_evict(hp_ctx *c, offloaded_storage *self) {
    if (self->state == STORED && self->held && self->held->version == self->version)
        let_go(c, self);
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
                      phrase_bytes((double)self->place.bytes).text, c->swap_folder,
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

static void watch(offloaded_storage *self, storage *contents) {
    self->present = contents;
    contents->weak_reference = &self->present;
    hold(self);
}

static void start_write(hp_ctx *c, offloaded_storage *self) {
    offload_queue *home = self->home;
    self->older = home->newest;
    if (self->older)
        self->older->newer = self;
    home->newest = self;
    if (!home->oldest_writing)
        home->oldest_writing = self;
    home->writing_bytes += self->place.bytes;
    if (!self->is_meta)
        swap_file_write(home->file, &self->place, self->held->data);
    while (home->writing_bytes > WINDOW_BYTES && home->oldest_writing != self)
        finish_write(c, home->oldest_writing);
}

offloaded_storage *offload_start(hp_ctx *c, storage *contents) {
    if (contents->weak_reference) {
        offloaded_storage *earlier = (offloaded_storage *)((char *)contents->weak_reference -
                                                           offsetof(offloaded_storage, present));
        if (earlier->version == contents->version)
            return object_retain(earlier);
        hold(earlier); /* for good, as it can watch the contents no longer */
    }
    offload_queue *home = open_depot(c, contents->device != &meta_device);
    offloaded_storage *self = home ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->home = object_retain(home);
    self->place.bytes = contents->bytes;
    self->serial = contents->serial;
    self->origin = contents->origin;
    self->version = contents->version;
    self->is_meta = contents->device == &meta_device;
    watch(self, contents);
    start_write(c, self);
    return self;
}

void offload_prefetch(hp_ctx *c, offloaded_storage *self) {
    if (self->present || !ctx_ok(c))
        return;
    storage *room =
        storage_create(c, self->place.bytes, self->is_meta ? &meta_device : &cpu_device);
    if (!room)
        return;
    room->serial = self->serial;
    room->origin = self->origin;
    room->version = self->version;
    watch(self, room);
    object_release(c, room);
    self->state = READING;
    if (!self->is_meta)
        swap_file_read(self->home->file, &self->place, storage_host_data(c, room, 0));
}

static void finish_read(hp_ctx *c, offloaded_storage *self) {
    int error = wait_for(self);
    self->state = STORED;
    if (!error)
        return;
    let_go(c, self);
    ctx_set_error(c, HP_ERROR_FILE, "cannot swap %s in from %s: %s",
                  phrase_bytes((double)self->place.bytes).text, c->swap_folder, strerror(error));
}

storage *offload_fetch(hp_ctx *c, offloaded_storage *self) {
    offload_prefetch(c, self);
    hold(self);
    size_t ahead = 0;
    for (offloaded_storage *next = self->older; next && ahead < WINDOW_BYTES; next = next->older) {
        offload_prefetch(c, next);
        ahead += next->place.bytes;
    }
    if (self->state == READING)
        finish_read(c, self);
    return ctx_ok(c) ? self->held : NULL;
}
