/* Launches attention. A thread takes whole KV heads, so no two add to one key's gradient. */
#include "kernels/nn/attention.h"

#include "kernels/family.h"

enum { ELEMENTS_PER_SCORE = 4 }; /* a score's work, as so many elements of a simple loop */

static bool launch(hp_ctx *c, pool_task *kernel, const attention_arguments *a) {
    pool_work work = {
        .task = kernel,
        .arguments = a,
        .count = a->batch * a->kv_head_count,
        .grain = pool_grain_for(a->query_count * a->key_count * ELEMENTS_PER_SCORE),
        .scratch_bytes = (size_t)attention_scratch_elements(a) * sizeof(float),
    };
    return pool_run(c, &work);
}

bool kernel_attention(hp_ctx *c, hp_dtype dtype, const attention_arguments *a) {
    return launch(c, kernels_for(c, dtype)->attention, a);
}

bool kernel_attention_backward(hp_ctx *c, hp_dtype dtype, const attention_arguments *a) {
    return launch(c, kernels_for(c, dtype)->attention_backward, a);
}
