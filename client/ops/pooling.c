/* Maximum and average pooling. */
#include <math.h>

#include "autograd/builtin/builtin.h"
#include "autograd/sharding/rule.h"
#include "ops/window.h"
#include "runtime/sized.h"

typedef struct pooling_attributes {
    int64_t size[WINDOW_AXES];
    hp_window_options options;
} pooling_attributes;

enum { GROUP = 4 }; /* windows that are searched at once */

typedef struct search {
    const window *w;
    const char *pixels;
    bool is_double;
    int64_t *winners;
} search;

/* The taps of a window's `place` along an axis that lie in the image: their count, and the
 * coordinate of the first. */
static int64_t clip(const window *w, int axis, int64_t place, int64_t *first) {
    int64_t step = w->dilation[axis];
    int64_t start = place * w->stride[axis] - w->before[axis];
    int64_t skipped = start >= 0 ? 0 : divide_up(-start, step);
    *first = start + skipped * step;
    if (start + (w->size[axis] - 1) * step < w->image[axis])
        return w->size[axis] - skipped;
    return divide_up(max_i64(w->image[axis] - *first, 0), step);
}

/* The index in its plane of the first maximum, or of a NaN; -1 if the window sees no pixel. */
static int64_t find_winner(const search *s, const void *plane, int64_t down, int64_t across) {
    const window *w = s->w;
    int64_t top;
    int64_t left;
    int64_t rows = clip(w, 0, down, &top);
    int64_t columns = clip(w, 1, across, &left);
    int64_t winner = rows > 0 && columns > 0 ? top * w->image[1] + left : -1;
    double best = -INFINITY;
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            int64_t index = (top + i * w->dilation[0]) * w->image[1] + left + j * w->dilation[1];
            double value =
                s->is_double ? ((const double *)plane)[index] : ((const float *)plane)[index];
            bool wins = value > best || isnan(value);
            winner = wins ? index : winner;
            best = wins ? value : best;
        }
    }
    return winner;
}

/* The commonest pooling: float32 in squares of two by two that lie side by side. */
static bool halves(const search *s) {
    const window *w = s->w;
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        if (w->size[axis] != 2 || w->stride[axis] != 2 || w->dilation[axis] != 1 ||
            w->before[axis] != 0)
            return false;
    return !s->is_double && w->places[1] >= GROUP && w->image[0] * w->image[1] <= INT32_MAX;
}

static inline void challenge(float *best, int32_t *winner, float value, int32_t index) {
    bool wins = (value > *best) | (value != value);
    *best = wins ? value : *best;
    *winner = wins ? index : *winner;
}

/* find_winner for a group of such squares, in a form that compiles to vectors. */
static void halve_group(const float *plane, int32_t first, int32_t width, int64_t *winners) {
    const float *upper = plane + first;
    const float *lower = upper + width;
#pragma omp simd
    for (int64_t i = 0; i < GROUP; i++) {
        int32_t corner = first + 2 * (int32_t)i;
        int32_t winner = corner;
        float best = upper[2 * i];
        challenge(&best, &winner, upper[2 * i + 1], corner + 1);
        challenge(&best, &winner, lower[2 * i], corner + width);
        challenge(&best, &winner, lower[2 * i + 1], corner + width + 1);
        winners[i] = winner;
    }
}

/* The last group overlaps the one before. */
static void halve_row(const window *w, const float *plane, int64_t down, int64_t *winners) {
    for (int64_t next = 0; next < w->places[1]; next += GROUP) {
        int64_t across = min_i64(next, w->places[1] - GROUP);
        halve_group(plane, (int32_t)(2 * (down * w->image[1] + across)), (int32_t)w->image[1],
                    winners + across);
    }
}

static void search_planes(const void *arguments, piece part) {
    const search *s = arguments;
    const window *w = s->w;
    size_t plane_bytes =
        (size_t)(w->image[0] * w->image[1]) * (s->is_double ? sizeof(double) : sizeof(float));
    bool is_halving = halves(s);
    for (int64_t number = part.begin; number < part.end; number++) {
        const void *plane = s->pixels + (size_t)number * plane_bytes;
        for (int64_t down = 0; down < w->places[0]; down++) {
            int64_t *winners = s->winners + (number * w->places[0] + down) * w->places[1];
            if (is_halving)
                halve_row(w, plane, down, winners);
            for (int64_t across = 0; !is_halving && across < w->places[1]; across++)
                winners[across] = find_winner(s, plane, down, across);
        }
    }
}

static bool winners_infer(hp_ctx *c, op_call *call) {
    const window *w = call->attributes;
    const int64_t *sizes = call->inputs[0]->shape.sizes;
    return op_floating_dtype(c, call, OP_ALL, &(hp_dtype){0}) &&
           op_add_output(
               c, call, HP_INT64,
               &(shape){.rank = 3, .sizes = {sizes[0], sizes[1], w->places[0] * w->places[1]}});
}

static bool winners_kernel(hp_ctx *c, const op_call *call) {
    const shape *x = &call->inputs[0]->shape;
    pool_for(c, search_planes,
             &(search){.w = call->attributes,
                       .pixels = tensor_host_data(c, call->inputs[0]),
                       .is_double = call->inputs[0]->dtype == HP_FLOAT64,
                       .winners = tensor_host_data(c, call->outputs[0])},
             x->sizes[0] * x->sizes[1], pool_grain_for(x->sizes[2] * x->sizes[3]));
    const tensor *winners = call->outputs[0];
    for (int64_t i = 0; i < min_i64(tensor_count(winners), winners->shape.sizes[2]); i++)
        if (((const int64_t *)tensor_host_data(c, winners))[i] < 0)
            return REJECT(c, "a window sees nothing but padding");
    return true;
}

OP_DEFINE_UNLISTED(find_maxima, sizeof(window), .shard = window_shard, .infer = winners_infer,
                   .kernel = winners_kernel, .dense = OP_ALL);

static bool plan_pooling(hp_ctx *c, const pooling_attributes *a, const shape *x, window *out) {
    if (!window_plan(c, x, a->size, a->options.same_padding ? (const int64_t[]){1, 1} : a->size,
                     &a->options, out))
        return false;
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        if (2 * a->options.padding[axis] > a->size[axis])
            return REJECT(c, "the padding may be at most half the window");
    return true;
}

static hp_tensor as_image(hp_ctx *c, hp_tensor pooled, const shape *x, const window *w) {
    return hp_reshape(c, pooled, HP_INTS(x->sizes[0], x->sizes[1], w->places[0], w->places[1]));
}

static hp_tensor max_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    shape x = op_spec_of(c, inputs[0]).shape;
    window w;
    if (!plan_pooling(c, attributes, &x, &w))
        return POISON;
    hp_tensor winners = op_apply(c, &find_maxima_op, &w, inputs, 1);
    return as_image(c, hp_gather(c, hp_flatten(c, inputs[0], 2, 3), 2, winners), &x, &w);
}

static hp_tensor average_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    shape x = op_spec_of(c, inputs[0]).shape;
    window w;
    if (!plan_pooling(c, attributes, &x, &w))
        return POISON;
    return as_image(c, hp_mean(c, window_unfold(c, inputs[0], &w), HP_INTS(2), false), &x, &w);
}

OP_DEFINE(max_pool2d, .compose = max_formula,
          OP_SAMPLES({"2x2x5x4", "F.max_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"ties:1x1x4x4", "F.max_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"1x2x5x11", "F.max_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"ties:1x1x2x8", "F.max_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"1x1x6x5", "F.max_pool2d(a, (3, 2), (2, 1), 1, (1, 2))",
                      &(pooling_attributes){.size = {3, 2},
                                            .options = {.size = 0,
                                                        .stride = {2, 1},
                                                        .padding = {1, 1},
                                                        .dilation = {1, 2}}}}));

OP_DEFINE(avg_pool2d, .compose = average_formula,
          OP_SAMPLES({"2x2x5x4", "F.avg_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"1x1x4x5", "F.avg_pool2d(a, 3, 2, 1)",
                      &(pooling_attributes){
                          .size = {3, 3},
                          .options = {.size = 0, .stride = {2, 2}, .padding = {1, 1}}}}));

static hp_tensor apply(hp_ctx *c, const op *which, hp_tensor x, int64_t height, int64_t width,
                       const hp_window_options *options) {
    pooling_attributes a = {.size = {height, width}};
    SIZED_READ(c, &a.options, options, "hp_window_options");
    return op_apply(c, which, &a, &x, 1);
}

hp_tensor hp_max_pool2d(hp_ctx *c, hp_tensor x, int64_t height, int64_t width,
                        const hp_window_options *options) {
    return apply(c, &max_pool2d_op, x, height, width, options);
}

hp_tensor hp_avg_pool2d(hp_ctx *c, hp_tensor x, int64_t height, int64_t width,
                        const hp_window_options *options) {
    return apply(c, &avg_pool2d_op, x, height, width, options);
}
