/* Keeps the parcels in order of sending, and bounds the memory that is in transit. */
#include "tensor/parcel.h"

#include <string.h>

#include "runtime/swap_file.h"

/* What may wait to be written, and what is read ahead: this much, or else one parcel. */
static const size_t WINDOW_BYTES = 8 * MIB;
static const size_t SMALLEST_BYTES = 4 * KIB;

enum {
    SMALLEST_SHARE = 8
}; /* a smaller view is of something that is kept anyway, such as the data */

typedef enum parcel_state { WRITING, STORED, READING, UNWRITTEN } parcel_state;

/* The context's parcels. */
typedef struct depot {
    object base;
    swap_file *file; /* made for the first parcel that is not on meta */
    parcel *newest;
    parcel *oldest_writing; /* all newer ones are being written too */
    size_t writing_bytes;
} depot;

struct parcel {
    object base;
    depot *home;
    parcel *older;
    parcel *newer;
    parcel_state state;
    storage *present; /* uncounted: the contents, for as long as anything keeps them in memory */
    storage *held;    /* the same, while this parcel does */
    extent place;
    uint64_t birth;
    uint64_t origin;
    uint32_t version;
    bool is_meta;
};

static void finalize_depot(hp_ctx *c, void *self) {
    swap_file_close(c, ((depot *)self)->file);
    c->tensor->depot = NULL;
}

static depot *open_depot(hp_ctx *c, bool needs_file) {
    if (!c->tensor->depot)
        c->tensor->depot = object_own(c, object_create(c, sizeof(depot), finalize_depot));
    if (c->tensor->depot && needs_file && !c->tensor->depot->file)
        c->tensor->depot->file = swap_file_open(c, c->swap_folder);
    return ctx_ok(c) ? c->tensor->depot : NULL;
}

static void stop_counting_write(parcel *self) {
    self->home->writing_bytes -= self->place.bytes;
    if (self->home->oldest_writing == self)
        self->home->oldest_writing = self->newer;
}

static void finalize(hp_ctx *c, void *object_pointer) {
    parcel *self = object_pointer;
    if (!self->is_meta)
        swap_file_remove(self->home->file, &self->place);
    if (self->state == WRITING)
        stop_counting_write(self);
    if (self->older)
        self->older->newer = self->newer;
    *(self->newer ? &self->newer->older : &self->home->newest) = self->older;
    if (self->present && self->present->watcher == &self->present)
        self->present->watcher = NULL;
    object_release(c, self->held);
    object_release(c, self->home);
}

static int wait_for(parcel *self) {
    return self->is_meta ? 0 : swap_file_wait(self->home->file, &self->place);
}

static void let_go(hp_ctx *c, parcel *self) {
    object_release(c, self->held);
    self->held = NULL;
}

static void hold(parcel *self) {
    if (!self->held)
        self->held = object_retain(self->present);
}

/* Contents that were changed in place stay, so that backward notices. */
void parcel_close(hp_ctx *c, parcel *self) {
    if (self->state == STORED && self->held && self->held->version == self->version)
        let_go(c, self);
}

static void finish_write(hp_ctx *c, parcel *self) {
    int error = wait_for(self);
    stop_counting_write(self);
    self->state = error ? UNWRITTEN : STORED;
    parcel_close(c, self);
    if (error)
        ctx_set_error(c, HP_ERROR_FILE,
                      "cannot swap %s out to %s: %s; make room there, or swap "
                      "to another folder",
                      phrase_bytes((double)self->place.bytes).text, c->swap_folder,
                      strerror(error));
}

bool parcel_flush(hp_ctx *c) {
    while (c->tensor->depot && c->tensor->depot->oldest_writing)
        finish_write(c, c->tensor->depot->oldest_writing);
    return ctx_ok(c);
}

bool parcel_is_worthwhile(const storage *contents, size_t bytes_viewed) {
    bool is_mostly_unused = !contents->watcher && bytes_viewed < contents->bytes / SMALLEST_SHARE;
    return !contents->is_foreign && !contents->is_parameter && contents->bytes >= SMALLEST_BYTES &&
           !is_mostly_unused;
}

static void watch(parcel *self, storage *contents) {
    self->present = contents;
    contents->watcher = &self->present;
    hold(self);
}

static void start_write(hp_ctx *c, parcel *self) {
    depot *home = self->home;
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

parcel *parcel_send(hp_ctx *c, storage *contents) {
    if (contents->watcher) {
        parcel *earlier = (parcel *)((char *)contents->watcher - offsetof(parcel, present));
        if (earlier->version == contents->version)
            return object_retain(earlier);
        hold(earlier); /* for good, as it can watch the contents no longer */
    }
    depot *home = open_depot(c, contents->device != &meta_device);
    parcel *self = home ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->home = object_retain(home);
    self->place.bytes = contents->bytes;
    self->birth = contents->birth;
    self->origin = contents->origin;
    self->version = contents->version;
    self->is_meta = contents->device == &meta_device;
    watch(self, contents);
    start_write(c, self);
    return self;
}

void parcel_prefetch(hp_ctx *c, parcel *self) {
    if (self->present || !ctx_ok(c))
        return;
    storage *room =
        storage_create(c, self->place.bytes, self->is_meta ? &meta_device : &cpu_device);
    if (!room)
        return;
    room->birth = self->birth;
    room->origin = self->origin;
    room->version = self->version;
    watch(self, room);
    object_release(c, room);
    self->state = READING;
    if (!self->is_meta)
        swap_file_read(self->home->file, &self->place, storage_host_data(c, room, 0));
}

static void finish_read(hp_ctx *c, parcel *self) {
    int error = wait_for(self);
    self->state = STORED;
    if (!error)
        return;
    let_go(c, self);
    ctx_set_error(c, HP_ERROR_FILE, "cannot swap %s in from %s: %s",
                  phrase_bytes((double)self->place.bytes).text, c->swap_folder, strerror(error));
}

storage *parcel_open(hp_ctx *c, parcel *self) {
    parcel_prefetch(c, self);
    hold(self);
    size_t ahead = 0;
    for (parcel *next = self->older; next && ahead < WINDOW_BYTES; next = next->older) {
        parcel_prefetch(c, next);
        ahead += next->place.bytes;
    }
    if (self->state == READING)
        finish_read(c, self);
    return ctx_ok(c) ? self->held : NULL;
}
