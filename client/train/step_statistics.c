/* Lays a step's statistics out in one array, fetches losses from a GPU, and all-reduces it. */
#include "train/step_statistics.h"

#include <string.h>

#include "common/reduce/tree.h"
#include "device/gpu.h"
#include "hp/collectives.h"
#include "hp/job.h"
#include "kernels/math/exact_sum.h"
#include "tensor/copy.h"

typedef struct queued_loss {
    int64_t index; /* of its micro-batch */
    float value;   /* which the GPU writes */
} queued_loss;

static void finalize(hp_ctx *c, void *object_pointer) {
    (void)c;
    const step_statistics *self = object_pointer;
    if (self->gpu)
        gpu_free_pinned(self->gpu, self->queued);
}

step_statistics *step_statistics_create(hp_ctx *c, int64_t micro_batches, int64_t buffers,
                                        int64_t slots) {
    int64_t count = micro_batches + 1 + buffers + slots + (slots > 0 ? EXACT_WORDS : 0);
    step_statistics *self =
        ctx_ok(c) ? object_create(c, sizeof *self + (size_t)count * sizeof(double), finalize)
                  : NULL;
    if (!self)
        return NULL;
    self->micro_batches = micro_batches;
    self->count = count;
    self->losses = self->numbers;
    self->targets = self->losses + micro_batches;
    self->buffers_updated = self->targets + 1;
    self->slots_used = self->buffers_updated + buffers;
    self->squares = self->slots_used + slots;
    return self;
}

void step_statistics_clear(step_statistics *self) {
    memset(self->numbers, 0, (size_t)self->count * sizeof *self->numbers);
    self->queued_count = 0;
}

bool step_statistics_queue_loss(hp_ctx *c, step_statistics *self, int64_t index, tensor *loss) {
    gpu *g = tensor_device(loss)->gpu;
    if (!g || (self->gpu && g != self->gpu) || loss->layout || loss->dtype == HP_FLOAT64)
        return false;
    if (!self->queued) {
        self->gpu = g;
        self->queued = gpu_allocate_pinned(c, g, (size_t)self->micro_batches * sizeof(queued_loss));
    }
    tensor *wide = self->queued ? tensor_dense(c, loss, HP_FLOAT32) : NULL;
    if (wide) {
        queued_loss *added = &self->queued[self->queued_count++];
        added->index = index;
        gpu_download_async(c, g, &added->value, tensor_data(wide), sizeof added->value);
    }
    object_release(c, wide);
    return true;
}

void step_statistics_collect_losses(hp_ctx *c, step_statistics *self) {
    if (self->queued_count > 0 && gpu_synchronize(c, self->gpu))
        for (int64_t i = 0; i < self->queued_count; i++)
            self->losses[self->queued[i].index] = self->queued[i].value;
    self->queued_count = 0;
}

bool step_statistics_all_reduce(hp_ctx *c, step_statistics *self) {
    hp_comm_options options = {.size = sizeof options, .label = "the loss"};
    if (hp_job_size(c) > 1)
        hp_comm_all_reduce(c, self->numbers, self->numbers, self->count, HP_FLOAT64, HP_COMM_SUM,
                           &options);
    return ctx_ok(c);
}

double step_statistics_mean_loss(const step_statistics *self) {
    tree_stack stack = {.terms = self->micro_batches};
    double sums[TREE_MAX_SUBTREES] = {0};
    for (int64_t index = 0; index < self->micro_batches; index++) {
        int top = stack.depth;
        sums[top] = self->losses[index];
        for (int additions = tree_push(&stack, (span){.first = index, .count = 1}); additions > 0;
             additions--, top--)
            sums[top - 1] += sums[top];
    }
    return sums[0] / *self->targets;
}
