/* The vector layer norm and RMS norm. A row stays in cache, so its several passes cost one trip to
 * memory. */
#include "kernels/nn/norm.h"
#include "kernels/vector/vec.h"

VEC_INLINE vec load_or(const float *optional, int64_t index, int64_t count, float otherwise) {
    return optional ? vec_load(optional + index, count) : vec_of(otherwise);
}

static float mean_of(const float *x, int64_t width) {
    vec total = {0};
    for (int64_t i = 0; i < width; i += LANES)
        total += vec_load(x + i, width - i);
    return vec_total(total) / (float)width;
}

static float variance_of(const float *x, int64_t width, float mean) {
    vec total = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        vec deviation = vec_first(vec_load(x + i, width - i) - mean, width - i, 0);
        total = vec_fma(deviation, deviation, total);
    }
    return vec_total(total) / (float)width;
}

void KERNEL(norm)(const void *arguments, piece part) {
    const norm_arguments a = *(const norm_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const float *x = (const float *)a.x + row * a.width;
        float *out = (float *)a.out + row * a.width;
        float *moments = (float *)a.moments + 2 * row;
        float mean = a.centered ? mean_of(x, a.width) : 0;
        float scale = 1 / sqrtf(variance_of(x, a.width, mean) + (float)a.epsilon);
        for (int64_t i = 0; i < a.width; i += LANES) {
            int64_t left = a.width - i;
            vec n = (vec_load(x + i, left) - mean) * scale;
            vec_store(out + i,
                      vec_fma(n, load_or(a.weight, i, left, 1), load_or(a.bias, i, left, 0)), left);
        }
        moments[0] = mean;
        moments[1] = scale;
    }
}

/* The formula of backward is in plain/norm.c. */
VEC_INLINE void backward_row(const norm_arguments *a, int64_t row, float *weight_grad,
                             float *bias_grad) {
    const float *x = (const float *)a->x + row * a->width;
    const float *grads = (const float *)a->grad + row * a->width;
    float mean = ((const float *)a->moments)[2 * row];
    float scale = ((const float *)a->moments)[2 * row + 1];
    vec sum_g = {0};
    vec sum_gn = {0};
    for (int64_t i = 0; i < a->width; i += LANES) {
        int64_t left = a->width - i;
        vec n = (vec_load(x + i, left) - mean) * scale;
        vec grad = vec_load(grads + i, left);
        vec g = grad * load_or(a->weight, i, left, 1);
        sum_g += g;
        sum_gn = vec_fma(g, n, sum_gn);
        vec_store(weight_grad + i, vec_fma(grad, n, vec_load(weight_grad + i, left)), left);
        vec_store(bias_grad + i, grad + vec_load(bias_grad + i, left), left);
    }
    float mean_g = a->centered ? vec_total(sum_g) / (float)a->width : 0;
    float mean_gn = vec_total(sum_gn) / (float)a->width;
    float *out = (float *)a->out + row * a->width;
    for (int64_t i = 0; i < a->width; i += LANES) {
        int64_t left = a->width - i;
        vec n = (vec_load(x + i, left) - mean) * scale;
        vec g = vec_load(grads + i, left) * load_or(a->weight, i, left, 1);
        vec_store(out + i, vec_fma(n, vec_of(-mean_gn), g - mean_g) * scale, left);
    }
}

void KERNEL(norm_backward)(const void *arguments, piece part) {
    const norm_arguments a = *(const norm_arguments *)arguments;
    int64_t offset = part.begin / NORM_ROWS_PER_PIECE * a.width;
    float *weight_grad =
        memset((float *)a.weight_partials + offset, 0, (size_t)a.width * sizeof(float));
    float *bias_grad =
        memset((float *)a.bias_partials + offset, 0, (size_t)a.width * sizeof(float));
    for (int64_t row = part.begin; row < part.end; row++)
        backward_row(&a, row, weight_grad, bias_grad);
}
