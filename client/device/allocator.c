/* The caching allocator of a GPU. Asking a driver for memory is slow and giving it back waits for
 * the device, so the allocator keeps what it gets, and a step like the last asks for nothing. With
 * one stream a freed block can be used again at once. */
#include "device/state.h"
#include "runtime/environment.h"

enum {
    LARGEST_SMALL_BLOCK = 1 * MIB,
    DEVICE_PAGE = 2 * MIB, /* what a driver maps at a time */
    /* A new large segment adds a quarter to those that there are, within these bounds. The fewer
     * the segments, the more of the freed blocks can be joined. */
    SEGMENT_GROWTH_DIVISOR = 4,
    SMALLEST_LARGE_SEGMENT = 16 * MIB,
    LARGEST_SPARE_SEGMENT = 1024 * MIB
};

bool gpu_allocator_init(hp_ctx *c, gpu *g) {
    int64_t is_caching = 1;
    if (!environment_integer(c, "HP_DEVICE_CACHING", 0, 1, &is_caching))
        return false;
    g->state->allocator.is_caching = is_caching;
    const char *text = environment_text("HP_DEVICE_MEMORY");
    int64_t limit = INT64_MAX;
    if (text && (!text_to_bytes(text, &limit) || limit < (int64_t)MIB))
        return REJECT(c, "HP_DEVICE_MEMORY is \"%s\", but must be a size of at least 1M", text);
    g->memory.limit_bytes = min_i64(limit, g->properties.memory_bytes);
    return true;
}

/* No queued work may be using them. */
static void free_idle_segments(gpu *g) {
    block_pool *pools[] = {&g->state->allocator.small, &g->state->allocator.large};
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        for (pool_block idle; block_pool_remove_idle_segment(pools[i], &idle);) {
            g->driver->free(g->stream, idle.address);
            g->memory.reserved_bytes -= (int64_t)idle.bytes;
        }
    }
}

bool gpu_empty_cache(hp_ctx *c, gpu *g) {
    if (!gpu_synchronize(c, g))
        return false;
    free_idle_segments(g);
    gpu_pinned_trim(g);
    return true;
}

int64_t gpu_free_bytes(hp_ctx *c, gpu *g) {
    int64_t bytes = 0;
    failure why;
    bool is_told = g->driver->count_free && gpu_require_working(c, g) &&
                   gpu_check(c, g, g->driver->count_free(g->stream, &bytes, &why), &why);
    return is_told ? bytes : -1;
}

static gpu_status add_segment(gpu *g, block_pool *blocks, int64_t bytes, failure *why) {
    if (bytes > g->memory.limit_bytes - g->memory.reserved_bytes ||
        bytes > g->properties.largest_allocation)
        return GPU_OUT_OF_MEMORY;
    void *segment = NULL;
    g->memory.driver_requests++;
    gpu_status status = g->driver->allocate(g->stream, (size_t)bytes, &segment, why);
    if (status == GPU_OK) {
        block_pool_add_segment(blocks, segment, (size_t)bytes);
        g->memory.reserved_bytes += bytes;
    }
    return status;
}

static int64_t roomy_segment_bytes(const gpu *g, const block_pool *blocks, int64_t bytes) {
    if (!g->state->allocator.is_caching)
        return bytes;
    if (blocks == &g->state->allocator.small)
        return DEVICE_PAGE;
    int64_t growth = (int64_t)blocks->segment_bytes / SEGMENT_GROWTH_DIVISOR;
    growth = min_i64(max_i64(growth, SMALLEST_LARGE_SEGMENT), LARGEST_SPARE_SEGMENT);
    return round_up(max_i64(bytes, growth), DEVICE_PAGE);
}

static void report_full(hp_ctx *c, const gpu *g, size_t bytes) {
    const gpu_memory_usage *m = &g->memory;
    phrase cause = phrase_format("The device has %s", phrase_bytes((double)m->limit_bytes).text);
    if (m->limit_bytes < g->properties.memory_bytes)
        cause =
            phrase_format("HP_DEVICE_MEMORY allows %s", phrase_bytes((double)m->limit_bytes).text);
    if (bytes <= (size_t)m->limit_bytes && bytes > (size_t)g->properties.largest_allocation)
        text_append(cause.text, sizeof cause.text, ", of which its driver gives only %s at a time",
                    phrase_bytes((double)g->properties.largest_allocation).text);
    else if (bytes <= (size_t)(m->limit_bytes - m->reserved_bytes))
        text_append(cause.text, sizeof cause.text,
                    ", but its driver gives no more, so other programs may hold the rest");
    ctx_set_error(c, HP_ERROR_MEMORY,
                  "out of memory on %s: %s more was asked for, with %s in use and %s in gaps. %s. "
                  "Use smaller micro-batches, recompute activations or shard the model",
                  g->device.name, phrase_bytes((double)bytes).text,
                  phrase_bytes((double)m->bytes).text,
                  phrase_bytes((double)(m->reserved_bytes - m->bytes)).text, cause.text);
}

/* Adds a segment for a block of `bytes`: a roomy one, or else one of just that size, or else that
 * after the idle ones have gone back to the driver. */
static gpu_status grow(hp_ctx *c, gpu *g, block_pool *blocks, int64_t bytes, failure *why) {
    int64_t roomy = roomy_segment_bytes(g, blocks, bytes);
    gpu_status status = add_segment(g, blocks, roomy, why);
    if (status == GPU_OUT_OF_MEMORY && roomy > bytes)
        status = add_segment(g, blocks, bytes, why);
    if (status == GPU_OUT_OF_MEMORY && gpu_empty_cache(c, g))
        status = add_segment(g, blocks, bytes, why);
    return status;
}

/* Without caching a block is a segment of the very size that was asked for, so that a tool such as
 * compute-sanitizer or Oclgrind sees any access beyond it. */
static int64_t block_bytes(const gpu *g, size_t bytes) {
    return round_up(max_i64((int64_t)bytes, 1), g->state->allocator.is_caching ? GPU_ALIGNMENT : 1);
}

static void *take(hp_ctx *c, gpu *g, int64_t bytes) {
    device_allocator *self = &g->state->allocator;
    block_pool *blocks = bytes <= LARGEST_SMALL_BLOCK ? &self->small : &self->large;
    if (!block_pool_reserve(blocks) || !block_pool_reserve(&self->large)) {
        gpu_fail_for_host_memory(c);
        return NULL;
    }
    void *address = block_pool_take(blocks, (size_t)bytes);
    if (address)
        return address;
    failure why;
    gpu_status status = grow(c, g, blocks, bytes, &why);
    if (status == GPU_OK)
        return block_pool_take(blocks, (size_t)bytes);
    if (status == GPU_OUT_OF_MEMORY) /* a small block may still fit between large ones */
        return gpu_is_lost(g) ? NULL : block_pool_take(&self->large, (size_t)bytes);
    gpu_check(c, g, status, &why);
    return NULL;
}

void *gpu_allocate(hp_ctx *c, gpu *g, size_t bytes) {
    if (!gpu_require_working(c, g))
        return NULL;
    void *address =
        bytes <= (size_t)g->memory.limit_bytes ? take(c, g, block_bytes(g, bytes)) : NULL;
    if (!address) {
        report_full(c, g, bytes); /* unless `take` has recorded another error */
        return NULL;
    }
    g->memory.bytes += block_bytes(g, bytes);
    g->memory.peak_bytes = max_i64(g->memory.peak_bytes, g->memory.bytes);
    return address;
}

void gpu_free(gpu *g, void *address) {
    if (!address)
        return;
    device_allocator *self = &g->state->allocator;
    size_t bytes = block_pool_put(&self->small, address);
    if (bytes == 0)
        bytes = block_pool_put(&self->large, address);
    g->memory.bytes -= (int64_t)bytes;
    if (!self->is_caching) {
        gpu_drain(g);
        free_idle_segments(g);
    }
}

void gpu_allocator_destroy(gpu *g) {
    device_allocator *self = &g->state->allocator;
    block_pool_put_all(&self->small);
    block_pool_put_all(&self->large);
    free_idle_segments(g);
    block_pool_destroy(&self->small);
    block_pool_destroy(&self->large);
}
