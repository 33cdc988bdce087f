/* Launches the norms: layer and RMS norm by rows, and batch norm by channels. */
#include "kernels/nn/norm.h"

#include "common/dtype.h"
#include "common/macros.h"
#include "device/gpu.h"
#include "kernels/family.h"
#include "kernels/math/reduction.h"
#include "runtime/context.h"
#include "runtime/grain.h"

void kernel_norm(hp_ctx *c, hp_dtype dtype, const norm_arguments *a) {
    if (gpu_current(c))
        gpu_norm(c, a);
    else
        pool_for(c, kernels_for(c, dtype)->norm, a, a->rows, grain_spread(a->rows, a->width));
}

typedef struct norm_backward_work {
    const kernel_family *family;
    const norm_arguments *a;
} norm_backward_work;

/* An item is a row of tiles, whose second reading comes from the cache. */
static void differentiate_all(const void *arguments, piece part) {
    const norm_backward_work *work = arguments;
    int64_t across = norm_tiles_across(work->a);
    for (int64_t i = part.begin; i < part.end; i++) {
        interval rows =
            interval_part(interval_up_to(work->a->rows), i * NORM_TILE_ROWS, NORM_TILE_ROWS);
        work->family->norm_backward(work->a, (piece){.begin = rows.begin, .end = rows.end});
        work->family->norm_weight_grads(work->a,
                                        (piece){.begin = i * across, .end = (i + 1) * across});
    }
}

static void launch_backward(hp_ctx *c, const kernel_family *family, const norm_arguments *a) {
    int64_t down = a->weight_partials || a->bias_partials ? divide_up(a->rows, NORM_TILE_ROWS) : 0;
    if (down >= 2 * c->pool.threads) {
        norm_backward_work work = {.family = family, .a = a};
        pool_for(c, differentiate_all, &work, down, grain_spread(down, NORM_TILE_ROWS * a->width));
        return;
    }
    int64_t tiles = down * norm_tiles_across(a);
    pool_for(c, family->norm_backward, a, a->rows, grain_spread(a->rows, a->width));
    pool_for(c, family->norm_weight_grads, a, tiles,
             grain_spread(tiles, NORM_TILE_ROWS * NORM_TILE_COLUMNS));
}

bool kernel_norm_backward(hp_ctx *c, hp_dtype dtype, const norm_arguments *a, void *weight_grad,
                          void *bias_grad) {
    if (gpu_current(c))
        return gpu_norm_backward(c, a, weight_grad, bias_grad);
    int64_t down = divide_up(a->rows, NORM_TILE_ROWS);
    size_t bytes = (size_t)(down * a->width) * dtype_size(dtype);
    norm_arguments own = *a;
    own.weight_partials = weight_grad ? memory_allocate(c, bytes) : NULL;
    own.bias_partials = bias_grad ? memory_allocate(c, bytes) : NULL;
    if (ctx_ok(c)) {
        launch_backward(c, kernels_for(c, dtype), &own);
        if (weight_grad)
            kernel_sum_partials(c, dtype, own.weight_partials, weight_grad, down, a->width);
        if (bias_grad)
            kernel_sum_partials(c, dtype, own.bias_partials, bias_grad, down, a->width);
    }
    memory_free(c, own.weight_partials);
    memory_free(c, own.bias_partials);
    return ctx_ok(c);
}

static void launch_by_channels(hp_ctx *c, pool_task *kernel, const batch_norm_arguments *a) {
    pool_for(c, kernel, a, a->channels, pool_grain_for(a->batch * a->spatial_size));
}

void kernel_batch_norm(hp_ctx *c, hp_dtype dtype, const batch_norm_arguments *a) {
    launch_by_channels(c, kernels_for(c, dtype)->batch_norm, a);
}

void kernel_batch_norm_backward(hp_ctx *c, hp_dtype dtype, const batch_norm_arguments *a) {
    launch_by_channels(c, kernels_for(c, dtype)->batch_norm_backward, a);
}
