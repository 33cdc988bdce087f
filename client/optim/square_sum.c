/* Keeps a sum of squares in two parts, one on the host and one on a GPU, and joins them. */
#include "optim/square_sum.h"

#include "device/gpu.h"
#include "kernels/math/squares.h"

static void collect_from_gpu(hp_ctx *c, square_sum *self) {
    if (!self->gpu)
        return;
    exact_sum part;
    if (gpu_download(c, self->gpu, &part, self->on_gpu, sizeof part))
        exact_sum_merge(&self->on_host, &part);
    gpu_free(self->gpu, self->on_gpu);
    self->gpu = NULL;
}

static bool use_gpu(hp_ctx *c, square_sum *self, gpu *g) {
    if (g == self->gpu)
        return true;
    collect_from_gpu(c, self);
    self->on_gpu = gpu_allocate(c, g, sizeof *self->on_gpu);
    if (!self->on_gpu)
        return false;
    self->gpu = g;
    return gpu_zero(c, g, self->on_gpu, sizeof *self->on_gpu);
}

void square_sum_add(hp_ctx *c, square_sum *self, const tensor *t) {
    gpu *g = tensor_device(t)->gpu;
    int64_t count = tensor_local_count(t);
    if (!g) {
        squares_add_to_list(c, &self->tasks, &self->on_host, tensor_data(t), t->dtype, count);
    } else if (use_gpu(c, self, g)) {
        gpu *before = gpu_make_current(c, g);
        squares_add_on_gpu(c, self->on_gpu, tensor_data(t), count);
        gpu_make_current(c, before);
    }
}

exact_sum square_sum_finish(hp_ctx *c, square_sum *self) {
    task_list_run(c, &self->tasks);
    collect_from_gpu(c, self);
    exact_sum_carry(&self->on_host);
    return self->on_host;
}

exact_sum square_sum_of(hp_ctx *c, const tensor *t) {
    square_sum sum = {0};
    square_sum_add(c, &sum, t);
    return square_sum_finish(c, &sum);
}
