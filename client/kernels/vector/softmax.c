/* The vector softmax and log_softmax. */
#include "kernels/nn/softmax.h"
#include "kernels/vector/functions.h"

void KERNEL(softmax)(const void *arguments, piece part) {
    const softmax_arguments a = *(const softmax_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const float *x = (const float *)a.x + row * a.width;
        float *out = (float *)a.out + row * a.width;
        float largest = vec_largest_of(x, a.width);
        float total = vec_total_exp_of(x, a.width, largest);
        float log_total = a.takes_log ? vec_log(vec_of(total))[0] : 0;
        for (int64_t i = 0; i < a.width; i += LANES) {
            vec shifted = vec_load(x + i, a.width - i) - largest;
            vec_store(out + i, a.takes_log ? shifted - log_total : vec_exp(shifted) / total,
                      a.width - i);
        }
    }
}
