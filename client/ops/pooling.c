/* Maximum and average pooling. */
#include <math.h>

#include "autograd/basic.h"
#include "autograd/rule.h"
#include "ops/window.h"
#include "runtime/sized.h"

typedef struct pooling_attributes {
    int64_t size[WINDOW_AXES];
    hp_window_options options;
} pooling_attributes;

typedef struct search {
    const window *w;
    const tensor *images;
    int64_t *winners;
} search;

/* The index in its plane of the first maximum, or of a NaN, in the window at (down, across). */
static int64_t find_winner(const search *s, int64_t plane, int64_t down, int64_t across) {
    const window *w = s->w;
    const void *pixels = tensor_data(s->images);
    int64_t start = plane * w->image[0] * w->image[1];
    int64_t winner = -1;
    double best = -INFINITY;
    for (int64_t i = 0; i < w->size[0]; i++) {
        int64_t row = window_coordinate(w, 0, down, i);
        for (int64_t j = 0; j < w->size[1] && window_is_inside(w, 0, row); j++) {
            int64_t column = window_coordinate(w, 1, across, j);
            if (!window_is_inside(w, 1, column))
                continue;
            int64_t index = row * w->image[1] + column;
            double value = s->images->dtype == HP_FLOAT32 ? ((const float *)pixels)[start + index]
                                                          : ((const double *)pixels)[start + index];
            bool wins = winner < 0 || value > best || isnan(value);
            winner = wins ? index : winner;
            best = wins ? value : best;
        }
    }
    return winner;
}

static void search_planes(const void *arguments, piece part) {
    const search *s = arguments;
    int64_t *out = s->winners + part.begin * s->w->places[0] * s->w->places[1];
    for (int64_t plane = part.begin; plane < part.end; plane++)
        for (int64_t down = 0; down < s->w->places[0]; down++)
            for (int64_t across = 0; across < s->w->places[1]; across++)
                *out++ = find_winner(s, plane, down, across);
}

static bool winners_infer(hp_ctx *c, op_call *call) {
    const window *w = call->attributes;
    const int64_t *sizes = call->inputs[0]->shape.sizes;
    return op_floating_dtype(c, call, OP_ALL, &(hp_dtype){0}) &&
           op_add_output(c, call, HP_INT64,
                         &(shape){3, {sizes[0], sizes[1], w->places[0] * w->places[1]}});
}

static bool winners_kernel(hp_ctx *c, const op_call *call) {
    const shape *x = &call->inputs[0]->shape;
    pool_for(c, search_planes,
             &(search){call->attributes, call->inputs[0], tensor_data(call->outputs[0])},
             x->sizes[0] * x->sizes[1], pool_grain_for(x->sizes[2] * x->sizes[3]));
    const tensor *winners = call->outputs[0];
    for (int64_t i = 0; i < min_i64(tensor_count(winners), winners->shape.sizes[2]); i++)
        if (((const int64_t *)tensor_data(winners))[i] < 0)
            return REJECT(c, "a window sees nothing but padding");
    return true;
}

OP_DEFINE_FUSED(find_maxima, sizeof(window), .shard = window_shard, .infer = winners_infer,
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
    shape x = basic_spec(c, inputs[0]).shape;
    window w;
    if (!plan_pooling(c, attributes, &x, &w))
        return POISON;
    hp_tensor winners = op_apply(c, &find_maxima_op, &w, inputs, 1);
    return as_image(c, hp_gather(c, hp_flatten(c, inputs[0], 2, 3), 2, winners), &x, &w);
}

static hp_tensor average_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    shape x = basic_spec(c, inputs[0]).shape;
    window w;
    if (!plan_pooling(c, attributes, &x, &w))
        return POISON;
    return as_image(c, hp_mean(c, window_unfold(c, inputs[0], &w), HP_INTS(2), false), &x, &w);
}

OP_DEFINE(max_pool2d, .compose = max_formula,
          OP_SAMPLES({"2x2x5x4", "F.max_pool2d(a, 2)", &(pooling_attributes){{2, 2}}},
                     {"ties:1x1x4x4", "F.max_pool2d(a, 2)", &(pooling_attributes){{2, 2}}},
                     {"1x1x6x5", "F.max_pool2d(a, (3, 2), (2, 1), 1, (1, 2))",
                      &(pooling_attributes){{3, 2}, {0, {2, 1}, {1, 1}, {1, 2}}}}));

OP_DEFINE(avg_pool2d, .compose = average_formula,
          OP_SAMPLES({"2x2x5x4", "F.avg_pool2d(a, 2)", &(pooling_attributes){{2, 2}}},
                     {"1x1x4x5", "F.avg_pool2d(a, 3, 2, 1)",
                      &(pooling_attributes){{3, 3}, {0, {2, 2}, {1, 1}}}}));

static hp_tensor apply(hp_ctx *c, const op *which, hp_tensor x, int64_t height, int64_t width,
                       const hp_window_options *options) {
    pooling_attributes a = {{height, width}};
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
