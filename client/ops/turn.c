/* Turns each element of a row's first half together with its partner in the second. */
#include "ops/turn.h"

enum { X, COSINES, SINES, OUT, OPERANDS };

typedef struct turning {
    tensor operands[OPERANDS];
    float *data[OPERANDS];
    float direction;
} turning;

static void turn_rows(const void *arguments, piece part) {
    const turning *t = arguments;
    const shape *all = &t->operands[X].shape;
    int64_t pairs = shape_from_end(all, 0) / 2;
    for (int64_t row = part.begin; row < part.end; row++) {
        float *at[OPERANDS];
        for (int i = 0; i < OPERANDS; i++)
            at[i] = t->data[i];
        for (int64_t dimension = all->rank - 2, rest = row; rest > 0;
             rest /= all->sizes[dimension--])
            for (int i = 0; i < OPERANDS; i++)
                at[i] += rest % all->sizes[dimension] * t->operands[i].strides[dimension];
        float direction = t->direction;
#pragma omp simd
        for (int64_t i = 0; i < pairs; i++) {
            float first = at[X][i];
            float second = at[X][pairs + i];
            float sine = direction * at[SINES][i];
            at[OUT][i] = first * at[COSINES][i] - second * sine;
            at[OUT][pairs + i] = second * at[COSINES][i] + first * sine;
        }
    }
}

static bool kernel(hp_ctx *c, const op_call *call) {
    const tensor *x = call->inputs[X];
    turning t = {.operands = {*x, *call->inputs[COSINES], *call->inputs[SINES], *call->outputs[0]},
                 .direction = *(const float *)call->attributes};
    for (int i = 0; i < OPERANDS; i++)
        t.data[i] = tensor_host_data(c, &t.operands[i]);
    shape half = x->shape;
    half.sizes[half.rank - 1] /= 2;
    tensor_broadcast(&t.operands[COSINES], &half);
    tensor_broadcast(&t.operands[SINES], &half);
    pool_for(c, turn_rows, &t, shape_count_between(&half, 0, half.rank - 1),
             pool_grain_for(shape_from_end(&x->shape, 0)));
    return true;
}

/* Heads are stored as attention stores them, so that joining their gradients again is a view. */
static bool infer(hp_ctx *c, op_call *call) {
    enum { HEAD = 1, ROW, COLUMN, DIMENSIONS };
    const tensor *x = call->inputs[X];
    tensor *out = op_add_output(c, call, x->dtype, &x->shape);
    if (out && x->shape.rank == DIMENSIONS && x->strides[HEAD] < x->strides[ROW]) {
        out->strides[HEAD] = x->shape.sizes[COLUMN];
        out->strides[ROW] = x->shape.sizes[HEAD] * x->shape.sizes[COLUMN];
    }
    return out != NULL;
}

static void backward(hp_ctx *c, op_gradients *g);

/* Its attribute is the direction, 1 or -1. */
OP_DEFINE_UNLISTED(turn, sizeof(float), .infer = infer, .kernel = kernel, .rows = OP_ALL,
                   .backward = backward, .saves = {OP_INPUT(COSINES) | OP_INPUT(SINES)});

static void backward(hp_ctx *c, op_gradients *g) {
    float back = -*(const float *)g->attributes;
    g->results[X] =
        op_apply(c, &turn_op, &back, HP_TENSORS(g->grads[0], g->inputs[COSINES], g->inputs[SINES]));
}

hp_tensor turn_pairs(hp_ctx *c, hp_tensor x, hp_tensor cosines, hp_tensor sines) {
    return op_apply(c, &turn_op, &(float){1}, HP_TENSORS(x, cosines, sines));
}
