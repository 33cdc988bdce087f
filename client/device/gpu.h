/* A GPU as a context uses it, whichever driver it has: its memory, copies and events.
 *
 * A GPU has one stream, which runs copies and kernels in the order of the calls. Only a function
 * that says so waits for it. A device address is a `void *` that takes offsets as any pointer does,
 * but faults if the host follows it.
 *
 * A function that fails records an error, and returns false or NULL. An earlier error does not stop
 * it, so state can be saved and restored after one. A lost device is HP_ERROR_DEVICE, from the call
 * that notices and from every later one. */
#pragma once

#include "device/context.h"
#include "device/device.h"
#include "device/driver.h"

typedef struct gpu_counters {
    int64_t waits;    /* of the context's thread for the stream, even if that had finished */
    int64_t host_ops; /* that ran on host copies of their operands */
    int64_t launches;
    int64_t uploaded_bytes;
    int64_t downloaded_bytes;
    int64_t modules_built;
    int64_t modules_from_cache;
} gpu_counters;

typedef struct gpu_memory_usage {
    int64_t bytes; /* in use */
    int64_t peak_bytes;
    int64_t reserved_bytes; /* that the allocator holds, in use or not */
    int64_t limit_bytes;    /* HP_DEVICE_MEMORY, or else all that the device has */
    int64_t driver_requests;
} gpu_memory_usage;

typedef struct gpu {
    device device; /* for storages to point to; its name is as in "cuda:0" */
    gpu_properties properties;
    gpu_counters counters;
    gpu_memory_usage memory;
    const gpu_driver *driver;
    gpu_stream *stream;
    int index;
    struct gpu *next;
    struct gpu_state *state; /* for client/device alone */
} gpu;

/* ---- Opening ---- */

/* The drivers, from 0 on; NULL after the last. */
const gpu_driver *gpu_driver_at(int index);

/* The context's GPU of that driver and index. The first call opens it, and refuses a device that
 * fails a test of its arithmetic. */
gpu *gpu_open(hp_ctx *c, const gpu_driver *driver, int index);

/* Closes the context's GPUs, after every object has been released. */
void gpu_close_all(hp_ctx *c);

/* Where kernels run; NULL for the CPU. */
static inline gpu *gpu_current(const hp_ctx *c) {
    return c->devices->current_gpu;
}

/* Makes kernels run on `g`, or on the CPU for NULL. Returns the GPU to put back afterwards. */
static inline gpu *gpu_make_current(hp_ctx *c, gpu *g) {
    gpu *before = c->devices->current_gpu;
    c->devices->current_gpu = g;
    return before;
}

/* Whether the products of mixed precision go to the vendor's library on `g`. */
static inline bool gpu_has_fast_math(const hp_ctx *c, const gpu *g) {
    return c->options.math == HP_MATH_FAST && g->driver->multiply;
}

/* Why the device is lost; NULL while it works. */
const char *gpu_loss(const gpu *g);

static inline bool gpu_is_lost(const gpu *g) {
    return gpu_loss(g) != NULL;
}

/* Makes the device lost, so that nothing can use or read what it holds. It is for state that a
 * failure has left half changed. */
void gpu_abandon(gpu *g, const char *reason);

/* A GPU of the context that is lost, or NULL. */
gpu *gpu_find_lost(const hp_ctx *c);

/* Whether the context has a GPU that another process opened, as in a forked child. */
bool gpu_any_is_inherited(const hp_ctx *c);

/* Records the error of a lost device, if it is one. It comes before any call to the driver. */
bool gpu_require_working(hp_ctx *c, gpu *g);

/* Records the error of a call to the driver, if `status` is one. Returns whether it is GPU_OK. */
bool gpu_check(hp_ctx *c, gpu *g, gpu_status status, const failure *why);

/* Counts an op that runs on host copies, and under HP_LOG=debug logs it. */
void gpu_note_host_op(hp_ctx *c, gpu *g, const char *op_name);

/* ---- Memory ---- */

enum { GPU_ALIGNMENT = 256 };

/* Uninitialized device memory, at a multiple of GPU_ALIGNMENT; also for 0 bytes. It waits only if
 * the device is full, to give cached memory back to the driver. */
void *gpu_allocate(hp_ctx *c, gpu *g, size_t bytes);

/* Frees device memory, which queued work may still be using: whatever gets it next is queued later.
 * NULL is ignored. */
void gpu_free(gpu *g, void *address);

/* Host memory that the device can copy while the host does something else. */
void *gpu_allocate_pinned(hp_ctx *c, gpu *g, size_t bytes);

/* Frees pinned memory, which is used again only when the copies that are queued by now have ended.
 * NULL is ignored. */
void gpu_free_pinned(gpu *g, void *memory);

/* The bytes that the driver could give now, after what it takes for itself and what all programs
 * hold. -1 if it does not tell, and after an error. */
int64_t gpu_free_bytes(hp_ctx *c, gpu *g);

/* Waits, and gives all cached memory back to the driver. */
bool gpu_empty_cache(hp_ctx *c, gpu *g);

/* ---- Copies. Any of them may be of 0 bytes. ---- */

/* Copies from any host memory, which is free again on return. It waits only if the host gets
 * hundreds of MiB ahead of the device. */
bool gpu_upload(hp_ctx *c, gpu *g, void *to, const void *from, size_t bytes);

/* Copies to any host memory, and waits: once for each 64 MiB. */
bool gpu_download(hp_ctx *c, gpu *g, void *to, const void *from, size_t bytes);

/* These two queue a copy from or to pinned memory. Until an event after it is done, the host must
 * not write that memory, nor after a download read it. */
bool gpu_upload_async(hp_ctx *c, gpu *g, void *to, const void *pinned, size_t bytes);
bool gpu_download_async(hp_ctx *c, gpu *g, void *pinned, const void *from, size_t bytes);

/* Copies between two ranges of the device that do not overlap. */
bool gpu_copy(hp_ctx *c, gpu *g, void *to, const void *from, size_t bytes);
bool gpu_zero(hp_ctx *c, gpu *g, void *to, size_t bytes);

/* ---- Waiting ---- */

/* Waits for all that is queued. */
bool gpu_synchronize(hp_ctx *c, gpu *g);

/* A place in a GPU's stream. All zeros is none, and counts as done. */
typedef struct gpu_event {
    gpu *gpu;
    gpu_marker *marker;
} gpu_event;

/* Moves *event, which may be none, to the end of what is queued. */
bool gpu_event_record(hp_ctx *c, gpu *g, gpu_event *event);

/* Whether waiting would take no time, which is so on a lost device too. */
bool gpu_event_is_done(const gpu_event *event);

bool gpu_event_wait(hp_ctx *c, const gpu_event *event);

/* The one function for other threads than the context's: it waits, and is not counted. False if the
 * device is lost, which the context's thread then learns from its next call. */
bool gpu_event_wait_in_background(const gpu_event *event, failure *why);

/* Frees the event, done or not, and leaves none. */
void gpu_event_free(gpu_event *event);
