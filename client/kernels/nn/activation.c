/* Launches the activations. 16-bit floats pass through buffers that stay in the cache. */
#include "kernels/nn/activation.h"

#include "device/gpu.h"
#include "kernels/family.h"
#include "runtime/grain.h"

enum { BUFFERED = 1024 }; /* elements that are converted at a time */

typedef struct narrow_launch {
    activation_arguments operands;
    pool_task *kernel;
    map_loop *widen;
    map_loop *narrow;
} narrow_launch;

static void run_widened(const void *arguments, piece part) {
    const narrow_launch *launch = arguments;
    const activation_arguments *a = &launch->operands;
    _Alignas(64) float x[BUFFERED];
    _Alignas(64) float grad[BUFFERED];
    _Alignas(64) float out[BUFFERED];
    activation_arguments wide = {.x = x, .grad = grad, .out = out, .form = a->form};
    for (int64_t first = part.begin; first < part.end; first += BUFFERED) {
        int64_t count = min_i64(BUFFERED, part.end - first);
        launch->widen(count, x, (const void *[]){(const uint16_t *)a->x + first});
        if (a->grad)
            launch->widen(count, grad, (const void *[]){(const uint16_t *)a->grad + first});
        launch->kernel(&wide, (piece){.end = count});
        launch->narrow(count, (uint16_t *)a->out + first, (const void *[]){out});
    }
}

void kernel_activation(hp_ctx *c, hp_dtype dtype, const activation_arguments *a, int64_t count) {
    if (gpu_current(c)) {
        gpu_activation(c, dtype, a, count);
        return;
    }
    const kernel_family *family = kernels_for(c, dtype);
    pool_task *kernel = a->grad ? family->activation_backward : family->activation;
    if (dtype == HP_FLOAT32 || dtype == HP_FLOAT64) {
        pool_for(c, kernel, a, count, grain_spread(count, 1));
        return;
    }
    bool is_bfloat16 = dtype == HP_BFLOAT16;
    narrow_launch launch = {
        .operands = *a,
        .kernel = kernel,
        .widen = family->loops[is_bfloat16 ? LOOP_FROM_BFLOAT16 : LOOP_FROM_FLOAT16],
        .narrow = family->loops[is_bfloat16 ? LOOP_TO_BFLOAT16 : LOOP_TO_FLOAT16]};
    pool_for(c, run_widened, &launch, count, grain_spread(count, 1));
}
