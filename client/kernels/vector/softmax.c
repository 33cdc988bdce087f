/* The vector softmax and log_softmax. */
#include "kernels/nn/softmax.h"
#include "kernels/vector/functions.h"
#include "kernels/vector/lane_sum.h"

/* The sum of e^(x - shift) over `count` floats. */
VEC_INLINE float total_exp_of(const float *x, int64_t count, float shift) {
    pairwise_sum total;
    pairwise_start(&total);
    for (int64_t first = 0; first < count; first += SUM_RUN) {
        lane_sum run = {0};
        FOR_EACH_VECTOR_OF_RUN (i, part, first, count)
            run.parts[part] += vec_first(vec_exp(vec_load(x + i, count - i) - shift), count - i, 0);
        pairwise_add(&total, lane_sum_total(run));
    }
    return pairwise_total(&total);
}

void KERNEL(softmax)(const void *arguments, piece part) {
    const softmax_arguments a = *(const softmax_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const float *x = (const float *)a.x + row * a.width;
        float *out = (float *)a.out + row * a.width;
        float largest = vec_largest_of(x, a.width);
        float total = total_exp_of(x, a.width, largest);
        float log_total = a.takes_log ? vec_log(vec_of(total))[0] : 0;
        for (int64_t i = 0; i < a.width; i += LANES) {
            vec shifted = vec_load(x + i, a.width - i) - largest;
            vec_store(out + i, a.takes_log ? shifted - log_total : vec_exp(shifted) / total,
                      a.width - i);
        }
    }
}
