/* Unfolds an image into windows, and folds them back by adding: each is the other's backward. */
#include "ops/window.h"
#include "autograd/rule.h"

#include <inttypes.h>
#include <string.h>

enum { BATCH, CHANNEL, HEIGHT, IMAGE_RANK = 4, LARGEST_SETTING = 1 << 24 };

static bool plan_axis(hp_ctx *c, const hp_window_options *options, int axis, window *w) {
    int64_t padding = options->padding[axis];
    int64_t least = min_i64(w->size[axis], min_i64(w->stride[axis], w->dilation[axis]));
    int64_t most =
        max_i64(max_i64(w->size[axis], padding), max_i64(w->stride[axis], w->dilation[axis]));
    if (least < 1 || padding < 0 || most > LARGEST_SETTING)
        return REJECT(
            c, "a window's size, stride and dilation must be from 1 to %d, and its padding from 0",
            LARGEST_SETTING);
    if (options->same_padding && (w->stride[axis] != 1 || padding != 0))
        return REJECT(c, "\"same\" padding needs a stride of 1 and no other padding");
    int64_t reach = (w->size[axis] - 1) * w->dilation[axis] + 1;
    int64_t total_padding = options->same_padding ? reach - 1 : 2 * padding;
    if (w->image[axis] + total_padding < reach)
        return REJECT(c,
                      "the window reaches over %" PRId64
                      ", but the image with its padding has only %" PRId64,
                      reach, w->image[axis] + total_padding);
    w->before[axis] = total_padding / 2;
    w->places[axis] = (w->image[axis] + total_padding - reach) / w->stride[axis] + 1;
    return true;
}

bool window_plan(hp_ctx *c, const shape *x, const int64_t size[WINDOW_AXES],
                 const int64_t usual_stride[WINDOW_AXES], const hp_window_options *options,
                 window *out) {
    *out = (window){0};
    if (x->rank != IMAGE_RANK)
        return REJECT(c, "the input must be [batch, channels, height, width], not %s",
                      shape_describe(x).text);
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        out->size[axis] = size[axis];
        out->image[axis] = x->sizes[HEIGHT + axis];
        out->stride[axis] = options->stride[axis] != 0 ? options->stride[axis] : usual_stride[axis];
        out->dilation[axis] = options->dilation[axis] != 0 ? options->dilation[axis] : 1;
        if (!plan_axis(c, options, axis, out))
            return false;
    }
    return true;
}

typedef struct unfolding {
    const window *w;
    const tensor *images;
    const tensor *columns;
    bool folds;
} unfolding;

#define MOVE_RUN(type)                                               \
    do {                                                             \
        typedef type element;                                        \
        element *pixels = (element *)tensor_data(u->images) + pixel; \
        element *cells = (element *)tensor_data(u->columns) + cell;  \
        for (int64_t i = 0; i < count; i++) {                        \
            if (u->folds)                                            \
                pixels[i * stride] += cells[i];                      \
            else                                                     \
                cells[i] = pixels[i * stride];                       \
        }                                                            \
    } while (0)

static void move_run(const unfolding *u, int64_t pixel, int64_t cell, int64_t count) {
    int64_t stride = u->w->stride[1];
    if (u->images->dtype == HP_FLOAT32)
        MOVE_RUN(float);
    else
        MOVE_RUN(double);
}

/* `cell` is where this tap's places begin. */
static void move_tap(const unfolding *u, int64_t plane, int64_t tap, int64_t cell) {
    const window *w = u->w;
    int64_t left = window_coordinate(w, 1, 0, tap % w->size[1]);
    int64_t first = divide_up(max_i64(-left, 0), w->stride[1]);
    int64_t end = min_i64(w->places[1], divide_up(max_i64(w->image[1] - left, 0), w->stride[1]));
    for (int64_t place = 0; first < end && place < w->places[0]; place++) {
        int64_t row = window_coordinate(w, 0, place, tap / w->size[1]);
        if (window_is_inside(w, 0, row))
            move_run(u, (plane * w->image[0] + row) * w->image[1] + left + first * w->stride[1],
                     cell + place * w->places[1] + first, end - first);
    }
}

static void move_planes(const void *arguments, piece part) {
    const unfolding *u = arguments;
    const tensor *written = u->folds ? u->images : u->columns;
    size_t plane_bytes = (size_t)shape_count_between(&written->shape, HEIGHT, IMAGE_RANK) *
                         dtype_size(written->dtype);
    int64_t taps = shape_from_end(&u->columns->shape, 1);
    int64_t places = shape_from_end(&u->columns->shape, 0);
    for (int64_t plane = part.begin; plane < part.end; plane++) {
        memset((char *)tensor_data(written) + (size_t)plane * plane_bytes, 0, plane_bytes);
        for (int64_t tap = 0; tap < taps; tap++)
            move_tap(u, plane, tap, (plane * taps + tap) * places);
    }
}

static bool infer(hp_ctx *c, op_call *call) {
    const window *w = call->attributes;
    bool folds = *(const bool *)call->op->family;
    shape result = call->inputs[0]->shape;
    result.sizes[HEIGHT] = folds ? w->image[0] : w->size[0] * w->size[1];
    result.sizes[HEIGHT + 1] = folds ? w->image[1] : w->places[0] * w->places[1];
    hp_dtype dtype;
    return op_floating_dtype(c, call, OP_ALL, &dtype) && op_add_output(c, call, dtype, &result);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    bool folds = *(const bool *)call->op->family;
    unfolding u = {call->attributes, folds ? call->outputs[0] : call->inputs[0],
                   folds ? call->inputs[0] : call->outputs[0], folds};
    const shape *columns = &u.columns->shape;
    pool_for(c, move_planes, &u, shape_count_between(columns, BATCH, HEIGHT),
             pool_grain_for(shape_count_between(columns, HEIGHT, IMAGE_RANK)));
    return true;
}

extern const op unfold_op, fold_op;

static void unfold_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = op_apply(c, &fold_op, g->attributes, g->grads, 1);
}

static void fold_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = window_unfold(c, g->grads[0], g->attributes);
}

static const window SAMPLE = {{2, 3}, {1, 2}, {2, 1}, {0, 1}, {4, 5}, {2, 3}};

void window_shard(rule *r) {
    for (int dimension = 0; dimension < HEIGHT; dimension++)
        rule_label_all(r, dimension, 0);
}

OP_DEFINE(unfold, sizeof(window), .shard = window_shard, .infer = infer, .kernel = kernel,
          .dense = OP_ALL, .backward = unfold_backward, .family = &(const bool){false},
          OP_SAMPLES({"1x2x4x5", "F.unfold(a, (2, 3), (2, 1), (0, 1), (1, 2)).view(1, 2, 6, 6)",
                      &SAMPLE}));

OP_DEFINE(fold, sizeof(window), .shard = window_shard, .infer = infer, .kernel = kernel,
          .dense = OP_ALL, .backward = fold_backward, .family = &(const bool){true},
          OP_SAMPLES({"1x2x6x6", "F.fold(a.flatten(1, 2), (4, 5), (2, 3), (2, 1), (0, 1), (1, 2))",
                      &SAMPLE}));

hp_tensor window_unfold(hp_ctx *c, hp_tensor x, const window *w) {
    return op_apply(c, &unfold_op, w, &x, 1);
}
