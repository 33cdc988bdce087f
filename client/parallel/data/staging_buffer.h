/* Staging buffers: pinned host memory through which a collective in the background reaches the data
 * of a GPU, so that every transport sees only host memory and the training thread never waits. */
#pragma once

#include "comm/collectives/collective.h"
#include "device/gpu.h"

/* All zeros is none. */
typedef struct staging_buffer {
    gpu *gpu;
    char *data;
    gpu_event ready; /* after the copies from and to it that were queued before the latest call */
} staging_buffer;

/* staging_buffer_destroy follows even after an error. */
bool staging_buffer_init(hp_ctx *c, staging_buffer *self, gpu *g, size_t bytes);

/* No call may still be using the buffer, but queued copies may. */
void staging_buffer_destroy(staging_buffer *self);

/* These queue a copy between a device address and the buffer's bytes from `offset` on. */
void staging_buffer_download(hp_ctx *c, const staging_buffer *self, size_t offset, const void *from,
                             size_t bytes);
void staging_buffer_upload(hp_ctx *c, const staging_buffer *self, size_t offset, void *to,
                           size_t bytes);

/* Makes a call that is about to start wait for the copies that are queued by now. */
void staging_buffer_hold_back(hp_ctx *c, staging_buffer *self, collective *call);
