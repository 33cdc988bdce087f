/* Allocates staging buffers, and orders their copies with the calls that use them. */
#include "parallel/data/staging_buffer.h"

bool staging_buffer_init(hp_ctx *c, staging_buffer *self, gpu *g, size_t bytes) {
    *self = (staging_buffer){.gpu = g, .data = gpu_allocate_pinned(c, g, bytes)};
    return ctx_ok(c);
}

void staging_buffer_destroy(staging_buffer *self) {
    if (!self->gpu)
        return;
    gpu_event_free(&self->ready);
    gpu_free_pinned(self->gpu, self->data);
    *self = (staging_buffer){0};
}

void staging_buffer_download(hp_ctx *c, const staging_buffer *self, size_t offset, const void *from,
                             size_t bytes) {
    if (ctx_ok(c))
        gpu_download_async(c, self->gpu, self->data + offset, from, bytes);
}

void staging_buffer_upload(hp_ctx *c, const staging_buffer *self, size_t offset, void *to,
                           size_t bytes) {
    if (ctx_ok(c))
        gpu_upload_async(c, self->gpu, to, self->data + offset, bytes);
}

void staging_buffer_hold_back(hp_ctx *c, staging_buffer *self, collective *call) {
    gpu_event_record(c, self->gpu, &self->ready);
    call->awaited_event = &self->ready;
}
