/* Queues copies and events on a GPU's stream, and waits for them. */
#include <string.h>

#include "device/state.h"

/* Ordinary host memory passes through pinned memory, in pieces of at most this size. */
static const size_t STAGING_BYTES = 64 * MIB;

/* ---- Events ---- */

gpu_status gpu_event_mark(gpu *g, gpu_event *event, failure *why) {
    gpu_event_free(event);
    gpu_poll_fault_file(g);
    if (gpu_is_lost(g)) {
        failure_format(why, "%s", gpu_loss(g));
        return GPU_LOST;
    }
    gpu_marker *marker = NULL;
    gpu_status status = g->driver->event_record(g->stream, &marker, why);
    if (gpu_note_status(g, status, why))
        *event = (gpu_event){.gpu = g, .marker = marker};
    return status;
}

bool gpu_event_record(hp_ctx *c, gpu *g, gpu_event *event) {
    failure why;
    return gpu_check(c, g, gpu_event_mark(g, event, &why), &why);
}

bool gpu_event_is_done(const gpu_event *event) {
    gpu *g = event->gpu;
    if (!g || gpu_is_lost(g))
        return true;
    bool is_done = false;
    failure why;
    gpu_note_status(g, g->driver->event_query(g->stream, event->marker, &is_done, &why), &why);
    return is_done || gpu_is_lost(g);
}

bool gpu_event_wait_in_background(const gpu_event *event, failure *why) {
    gpu *g = event->gpu;
    if (!g)
        return true;
    /* Whatever has made a wait fail, nothing that was queued can be trusted after it. */
    if (!gpu_is_lost(g) && g->driver->event_wait(g->stream, event->marker, why) != GPU_OK)
        gpu_note_status(g, GPU_LOST, why);
    gpu_poll_fault_file(g);
    return !gpu_is_lost(g) || FAIL(why, "%s", gpu_loss(g));
}

bool gpu_event_wait(hp_ctx *c, const gpu_event *event) {
    if (!event->gpu)
        return true;
    event->gpu->counters.waits++;
    failure why;
    return gpu_event_wait_in_background(event, &why) || gpu_require_working(c, event->gpu);
}

void gpu_event_free(gpu_event *event) {
    if (event->gpu)
        event->gpu->driver->event_free(event->gpu->stream, event->marker);
    *event = (gpu_event){0};
}

bool gpu_synchronize(hp_ctx *c, gpu *g) {
    gpu_event end = {0};
    bool is_done = gpu_event_record(c, g, &end) && gpu_event_wait(c, &end);
    gpu_event_free(&end);
    return is_done;
}

void gpu_drain(gpu *g) {
    gpu_marker *end = NULL;
    failure why;
    if (!gpu_note_status(g, g->driver->event_record(g->stream, &end, &why), &why))
        return;
    gpu_note_status(g, g->driver->event_wait(g->stream, end, &why), &why);
    g->driver->event_free(g->stream, end);
}

/* ---- Copies ---- */

typedef gpu_status driver_copy(gpu_stream *stream, void *to, const void *from, size_t bytes,
                               failure *why);

static bool queue_copy(hp_ctx *c, gpu *g, driver_copy *copy, void *to, const void *from,
                       size_t bytes) {
    failure why;
    return gpu_require_working(c, g) &&
           (bytes == 0 || gpu_check(c, g, copy(g->stream, to, from, bytes, &why), &why));
}

bool gpu_upload_async(hp_ctx *c, gpu *g, void *to, const void *pinned, size_t bytes) {
    g->counters.uploaded_bytes += (int64_t)bytes;
    return queue_copy(c, g, g->driver->upload, to, pinned, bytes);
}

bool gpu_download_async(hp_ctx *c, gpu *g, void *pinned, const void *from, size_t bytes) {
    g->counters.downloaded_bytes += (int64_t)bytes;
    return queue_copy(c, g, g->driver->download, pinned, from, bytes);
}

bool gpu_copy(hp_ctx *c, gpu *g, void *to, const void *from, size_t bytes) {
    return queue_copy(c, g, g->driver->copy, to, from, bytes);
}

bool gpu_zero(hp_ctx *c, gpu *g, void *to, size_t bytes) {
    failure why;
    return gpu_require_working(c, g) &&
           (bytes == 0 || gpu_check(c, g, g->driver->zero(g->stream, to, bytes, &why), &why));
}

static bool upload_piece(hp_ctx *c, gpu *g, void *to, const void *from, size_t bytes) {
    void *staging = gpu_allocate_staging(c, g, bytes);
    if (!staging)
        return false;
    memcpy(staging, from, bytes);
    bool is_queued = gpu_upload_async(c, g, to, staging, bytes);
    gpu_free_staging(g, staging, bytes);
    return is_queued;
}

static bool download_piece(hp_ctx *c, gpu *g, void *to, const void *from, size_t bytes) {
    void *staging = gpu_allocate_pinned(c, g, bytes);
    bool has_arrived =
        staging && gpu_download_async(c, g, staging, from, bytes) && gpu_synchronize(c, g);
    if (has_arrived)
        memcpy(to, staging, bytes);
    gpu_free_pinned(g, staging);
    return has_arrived;
}

typedef bool staged_copy(hp_ctx *c, gpu *g, void *to, const void *from, size_t bytes);

static bool copy_in_pieces(hp_ctx *c, gpu *g, staged_copy *copy, char *to, const char *from,
                           size_t bytes) {
    for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
        size_t left = bytes - done;
        if (!copy(c, g, to + done, from + done, left < STAGING_BYTES ? left : STAGING_BYTES))
            return false;
    }
    return gpu_require_working(c, g);
}

bool gpu_upload(hp_ctx *c, gpu *g, void *to, const void *from, size_t bytes) {
    return copy_in_pieces(c, g, upload_piece, to, from, bytes);
}

bool gpu_download(hp_ctx *c, gpu *g, void *to, const void *from, size_t bytes) {
    return copy_in_pieces(c, g, download_piece, to, from, bytes);
}
