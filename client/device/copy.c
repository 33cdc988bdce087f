/* Queues copies on a GPU's stream, and stages those of ordinary host memory. */
#include <string.h>

#include "device/state.h"

/* Ordinary host memory passes through pinned memory, in pieces of at most this size. */
static const size_t STAGING_BYTES = 64 * MIB;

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
