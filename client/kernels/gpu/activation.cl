/* SiLU and GELU's tanh form, and their gated forms. Each thread takes a quad of elements: in one
 * access if the arrays are aligned for that, and else one by one. */
#include "kernels/gpu/quad.cl"
#include "kernels/vector/activation.h"

enum { THREADS = 256 };

/* A thread's elements, which have the same place in every array. */
typedef struct quad_place {
    int64_t first;
    int count; /* 0 or less for a thread beyond the end */
    int element;
    bool is_one_access;
} quad_place;

DEVICE quad_place find_place(int64_t count, int element, int is_aligned) {
    quad_place place;
    place.first = ((int64_t)block_x() * THREADS + thread_index()) * QUAD;
    place.count = (int)min_i64(count - place.first, QUAD);
    place.element = element;
    place.is_one_access = is_aligned && place.count == QUAD;
    return place;
}

DEVICE void load(float *values, GLOBAL const char *data, quad_place place) {
    if (place.is_one_access) {
        float4 quad = load_quad(data, place.element, place.first);
        values[0] = quad.x;
        values[1] = quad.y;
        values[2] = quad.z;
        values[3] = quad.w;
        return;
    }
    UNROLL
    for (int i = 0; i < QUAD; i++) {
        int64_t at = place.first + min(i, place.count - 1);
        values[i] = place.element == ELEMENT_FLOAT32
                        ? ((GLOBAL const float *)data)[at]
                        : widen_16_bits(place.element, ((GLOBAL const uint16_t *)data)[at]);
    }
}

DEVICE void store(GLOBAL char *data, const float *values, quad_place place) {
    if (place.is_one_access) {
        store_quad(data, place.element, place.first,
                   make_float4(values[0], values[1], values[2], values[3]));
        return;
    }
    UNROLL
    for (int i = 0; i < QUAD; i++) {
        if (i < place.count && place.element == ELEMENT_FLOAT32)
            ((GLOBAL float *)data)[place.first + i] = values[i];
        else if (i < place.count)
            ((GLOBAL uint16_t *)data)[place.first + i] =
                (uint16_t)narrow_to_16_bits(place.element, values[i]);
    }
}

KERNEL(THREADS)
activation(BUFFER(out), BUFFER(x), BUFFER(factor), activation_factors k, int is_gated,
           int64_t count, int element, int is_aligned) {
    BIND(char, out);
    BIND(const char, x);
    BIND(const char, factor);
    quad_place place = find_place(count, element, is_aligned);
    if (place.count <= 0)
        return;
    float values[QUAD];
    float factors[QUAD] = {1, 1, 1, 1};
    load(values, x, place);
    if (is_gated)
        load(factors, factor, place);
    UNROLL
    for (int i = 0; i < QUAD; i++)
        values[i] = values[i] * vec_activation_sigmoid(k, values[i]) * factors[i];
    store(out, values, place);
}

KERNEL(THREADS)
activation_backward(BUFFER(out), BUFFER(factor_grad), BUFFER(x), BUFFER(factor), BUFFER(grad),
                    activation_factors k, int is_gated, int64_t count, int element,
                    int is_aligned) {
    BIND(char, out);
    BIND(char, factor_grad);
    BIND(const char, x);
    BIND(const char, factor);
    BIND(const char, grad);
    quad_place place = find_place(count, element, is_aligned);
    if (place.count <= 0)
        return;
    float values[QUAD];
    float grads[QUAD];
    float factors[QUAD] = {1, 1, 1, 1};
    load(values, x, place);
    load(grads, grad, place);
    if (is_gated)
        load(factors, factor, place);
    float factor_grads[QUAD];
    UNROLL
    for (int i = 0; i < QUAD; i++) {
        float s = vec_activation_sigmoid(k, values[i]);
        factor_grads[i] = grads[i] * (values[i] * s);
        grads[i] = grads[i] * factors[i] * vec_activation_slope(k, values[i], s);
    }
    if (is_gated)
        store(factor_grad, factor_grads, place);
    store(out, grads, place);
}
