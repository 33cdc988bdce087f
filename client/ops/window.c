/* Unfolds an image into windows, and folds them back by adding: each is the other's backward. */
#include "ops/window.h"
#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"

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

/* The places at which one tap sees the image, and not its padding. */
typedef struct sweep {
    int64_t place; /* the first, and the pixel that it sees, each counted through a plane */
    int64_t pixel;
    int64_t rows;
    int64_t columns;
} sweep;

static sweep sweep_of(const window *w, int64_t tap) {
    int64_t taps[WINDOW_AXES] = {tap / w->size[1], tap % w->size[1]};
    int64_t first[WINDOW_AXES];
    int64_t count[WINDOW_AXES];
    int64_t seen[WINDOW_AXES];
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        int64_t start = taps[axis] * w->dilation[axis] - w->before[axis];
        int64_t end = divide_up(max_i64(w->image[axis] - start, 0), w->stride[axis]);
        first[axis] = divide_up(max_i64(-start, 0), w->stride[axis]);
        count[axis] = min_i64(end, w->places[axis]) - first[axis];
        seen[axis] = start + first[axis] * w->stride[axis];
    }
    return (sweep){.place = first[0] * w->places[1] + first[1],
                   .pixel = seen[0] * w->image[1] + seen[1],
                   .rows = count[1] > 0 ? count[0] : 0,
                   .columns = count[1]};
}

typedef struct unfolding {
    const window *w;
    const tensor *images;
    const tensor *columns;
    bool folds;
    char *image_data;
    char *column_data;
} unfolding;

/* Between a plane and the places of one of its taps. */
#define DEFINE_MOVE(type)                                                                \
    static void move_##type(const unfolding *u, void *plane, void *places, sweep all) {  \
        typedef type element;                                                            \
        const window w = *u->w;                                                          \
        for (int64_t row = 0; row < all.rows; row++) {                                   \
            element *restrict pixels =                                                   \
                (element *)plane + all.pixel + row * w.stride[0] * w.image[1];           \
            element *restrict cells = (element *)places + all.place + row * w.places[1]; \
            if (u->folds && w.stride[1] == 1)                                            \
                for (int64_t i = 0; i < all.columns; i++)                                \
                    pixels[i] += cells[i];                                               \
            else if (u->folds)                                                           \
                for (int64_t i = 0; i < all.columns; i++)                                \
                    pixels[i * w.stride[1]] += cells[i];                                 \
            else if (w.stride[1] == 1)                                                   \
                memcpy(cells, pixels, (size_t)all.columns * sizeof(element));            \
            else                                                                         \
                for (int64_t i = 0; i < all.columns; i++)                                \
                    cells[i] = pixels[i * w.stride[1]];                                  \
        }                                                                                \
    }

DEFINE_MOVE(float)
DEFINE_MOVE(double)

static void move_planes(const void *arguments, piece part) {
    const unfolding *u = arguments;
    size_t size = dtype_size(u->images->dtype);
    size_t plane_bytes = (size_t)(u->w->image[0] * u->w->image[1]) * size;
    size_t tap_bytes = (size_t)shape_from_end(&u->columns->shape, 0) * size;
    size_t taps = (size_t)shape_from_end(&u->columns->shape, 1);
    size_t planes = (size_t)(part.end - part.begin);
    char *images = u->image_data + (size_t)part.begin * plane_bytes;
    char *columns = u->column_data + (size_t)part.begin * taps * tap_bytes;
    memset(u->folds ? images : columns, 0, planes * (u->folds ? plane_bytes : taps * tap_bytes));
    for (size_t tap = 0; tap < taps; tap++) {
        sweep all = sweep_of(u->w, (int64_t)tap);
        for (size_t plane = 0; plane < planes; plane++)
            (size == sizeof(float) ? move_float : move_double)(
                u, images + plane * plane_bytes, columns + (plane * taps + tap) * tap_bytes, all);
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
    unfolding u = {.w = call->attributes,
                   .images = folds ? call->outputs[0] : call->inputs[0],
                   .columns = folds ? call->inputs[0] : call->outputs[0],
                   .folds = folds};
    u.image_data = tensor_host_data(c, u.images);
    u.column_data = tensor_host_data(c, u.columns);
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

static const window SAMPLE = {.size = {2, 3},
                              .stride = {1, 2},
                              .dilation = {2, 1},
                              .before = {0, 1},
                              .image = {4, 5},
                              .places = {2, 3}};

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

hp_tensor window_convolve(hp_ctx *c, hp_tensor x, hp_tensor weight, const window *w,
                          int64_t groups) {
    int64_t batch = hp_tensor_size(c, x, BATCH);
    int64_t channels = hp_tensor_size(c, weight, 0);
    int64_t depth = hp_tensor_size(c, weight, CHANNEL) * w->size[0] * w->size[1];
    hp_tensor columns = hp_reshape(c, window_unfold(c, x, w),
                                   HP_INTS(batch, groups, depth, w->places[0] * w->places[1]));
    hp_tensor filters = hp_reshape(c, weight, HP_INTS(groups, channels / groups, depth));
    return hp_reshape(c, hp_matmul(c, filters, columns),
                      HP_INTS(batch, channels, w->places[0], w->places[1]));
}
