/* The caching allocator of a GPU's pinned host memory. The host is not bound by the stream's order,
 * so a freed block is first retired, with an event, and used again when that is done. */
#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "device/state.h"

enum {
    PINNED_SEGMENT_STEP = 2 * MIB,
    /* How far uploads may run ahead of the device. */
    MOST_STAGED_BYTES = 256 * MIB
};

static void reclaim_oldest(pinned_allocator *self, size_t count) {
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        gpu_event_free(&self->retired[i].event);
        block_pool_put(&self->pool, self->retired[i].memory);
        self->staged_bytes -= self->retired[i].staged_bytes;
    }
    self->retired_count -= count;
    memmove(self->retired, self->retired + count, self->retired_count * sizeof *self->retired);
}

/* The stream runs in order, so the events that are done come first. */
static void reclaim_done(pinned_allocator *self) {
    size_t done = 0;
    while (done < self->retired_count && gpu_event_is_done(&self->retired[done].event))
        done++;
    reclaim_oldest(self, done);
}

/* Makes room in the books for one more block, and for every block to be retired. */
static bool reserve_books(pinned_allocator *self) {
    retired_block *retired = array_reserve(self->retired, &self->retired_capacity,
                                           self->pool.used_count + 1, sizeof *retired);
    if (retired)
        self->retired = retired;
    return retired && block_pool_reserve(&self->pool);
}

static bool add_segment(hp_ctx *c, gpu *g, size_t bytes) {
    size_t segment_bytes = (size_t)round_up((int64_t)bytes, PINNED_SEGMENT_STEP);
    void *segment = NULL;
    failure why;
    gpu_status status = g->driver->allocate_pinned(g->stream, segment_bytes, &segment, &why);
    if (status == GPU_OUT_OF_MEMORY && gpu_synchronize(c, g)) {
        gpu_pinned_trim(g);
        status = g->driver->allocate_pinned(g->stream, segment_bytes, &segment, &why);
    }
    if (status == GPU_OUT_OF_MEMORY)
        return CTX_FAIL(
            c, HP_ERROR_MEMORY,
            "out of memory: cannot pin %s more of the host's memory for %s, beside %s: %s",
            phrase_bytes((double)bytes).text, g->device.name,
            phrase_bytes((double)g->state->pinned.pool.segment_bytes).text, why.text);
    if (!gpu_check(c, g, status, &why))
        return false;
    block_pool_add_segment(&g->state->pinned.pool, segment, segment_bytes);
    return true;
}

void *gpu_allocate_pinned(hp_ctx *c, gpu *g, size_t bytes) {
    pinned_allocator *self = &g->state->pinned;
    reclaim_done(self);
    if (!gpu_require_working(c, g))
        return NULL;
    if (bytes > INT64_MAX / 2 || !reserve_books(self)) {
        gpu_fail_for_host_memory(c);
        return NULL;
    }
    size_t rounded = (size_t)round_up(max_i64((int64_t)bytes, 1), GPU_ALIGNMENT);
    void *memory = block_pool_take(&self->pool, rounded);
    if (!memory && add_segment(c, g, rounded))
        memory = block_pool_take(&self->pool, rounded);
    return memory;
}

void *gpu_allocate_staging(hp_ctx *c, gpu *g, size_t bytes) {
    pinned_allocator *self = &g->state->pinned;
    if (self->staged_bytes > MOST_STAGED_BYTES)
        reclaim_done(self);
    while (self->staged_bytes > MOST_STAGED_BYTES) {
        if (!gpu_event_wait(c, &self->retired[0].event))
            return NULL;
        reclaim_oldest(self, 1);
    }
    return gpu_allocate_pinned(c, g, bytes);
}

void gpu_free_staging(gpu *g, void *memory, size_t bytes) {
    pinned_allocator *self = &g->state->pinned;
    retired_block retired = {.memory = memory, .staged_bytes = bytes};
    failure why;
    if (gpu_event_mark(g, &retired.event, &why) != GPU_OK && !gpu_is_lost(g))
        gpu_drain(g);
    self->retired[self->retired_count++] = retired;
    self->staged_bytes += bytes;
}

void gpu_free_pinned(gpu *g, void *memory) {
    if (memory)
        gpu_free_staging(g, memory, 0);
}

void gpu_pinned_trim(gpu *g) {
    pinned_allocator *self = &g->state->pinned;
    reclaim_done(self);
    for (pool_block idle; block_pool_remove_idle_segment(&self->pool, &idle);)
        g->driver->free_pinned(g->stream, idle.address);
}

void gpu_pinned_destroy(gpu *g) {
    pinned_allocator *self = &g->state->pinned;
    reclaim_oldest(self, self->retired_count);
    block_pool_put_all(&self->pool);
    gpu_pinned_trim(g);
    block_pool_destroy(&self->pool);
    free(self->retired);
}
