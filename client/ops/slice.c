/* slice, and pad, whose op `surround` puts a constant around a slice: each is the other's
 * backward. */
#include <inttypes.h>

#include "autograd/builtin/reduction.h"
#include "autograd/sharding/rule.h"

typedef struct slice_attributes {
    int dimension;
    int64_t start;
    int64_t step;
    int64_t size; /* of the result along the dimension */
    double fill;  /* the value of the padding */
} slice_attributes;

static void narrow(tensor *view, const slice_attributes *a, int64_t size) {
    view->shape.sizes[a->dimension] = size;
    if (tensor_count(view) > 0)
        view->offset += a->start * view->strides[a->dimension];
    if (size > 1)
        view->strides[a->dimension] *= a->step;
}

static bool slice_infer(hp_ctx *c, op_call *call) {
    const slice_attributes *a = call->attributes;
    tensor *view = op_add_view(c, call);
    if (view)
        narrow(view, a, a->size);
    return view != NULL;
}

static bool surround_infer(hp_ctx *c, op_call *call) {
    const slice_attributes *a = call->attributes;
    shape result = call->inputs[0]->shape;
    result.sizes[a->dimension] = a->size;
    return op_add_output(c, call, call->inputs[0]->dtype, &result);
}

static bool surround_kernel(hp_ctx *c, const op_call *call) {
    const slice_attributes *a = call->attributes;
    tensor place = *call->outputs[0];
    tensor_fill(c, &place, a->fill);
    narrow(&place, a, call->inputs[0]->shape.sizes[a->dimension]);
    tensor_copy(c, &place, call->inputs[0]);
    return true;
}

extern const op slice_op, surround_op;

static void backward(hp_ctx *c, op_gradients *g, const op *other) {
    slice_attributes back = *(const slice_attributes *)g->attributes;
    back.size = g->input_specs[0].shape.sizes[back.dimension];
    back.fill = 0;
    g->results[0] = op_apply(c, other, &back, g->grads, 1);
}

static void slice_backward(hp_ctx *c, op_gradients *g) {
    backward(c, g, &surround_op);
}

static void surround_backward(hp_ctx *c, op_gradients *g) {
    backward(c, g, &slice_op);
}

static void shard(rule *r) {
    const slice_attributes *a = r->call->attributes;
    rule_label_all_but(r, 1U << a->dimension, 0);
    r->linear[0] = a->fill == 0 ? OP_INPUT(0) : 0;
}

OP_DEFINE(slice, sizeof(slice_attributes), .shard = shard, .infer = slice_infer,
          .backward = slice_backward,
          OP_SAMPLES({"2x8", "a[:, 1:7:2]",
                      &(slice_attributes){.dimension = 1, .start = 1, .step = 2, .size = 3}},
                     {"3x2", "a[3:]",
                      &(slice_attributes){.dimension = 0, .start = 3, .step = 1, .size = 0}}));

OP_DEFINE(
    surround, sizeof(slice_attributes), .shard = shard, .infer = surround_infer,
    .kernel = surround_kernel, .runs_on_gpu = op_gpu_has_dtypes, .backward = surround_backward,
    OP_SAMPLES({"2x3", "F.pad(a, (1, 2), value=7)",
                &(slice_attributes){.dimension = 1, .start = 1, .step = 1, .size = 6, .fill = 7}},
               {"0x2", "F.pad(a, (0, 0, 1, 1))",
                &(slice_attributes){.dimension = 0, .start = 1, .step = 1, .size = 2}}));

static int64_t clip_index(int64_t index, int64_t size) {
    return index < 0 ? max_i64(index + size, 0) : min_i64(index, size);
}

hp_tensor hp_slice(hp_ctx *c, hp_tensor x, int64_t dimension, int64_t start, int64_t stop,
                   int64_t step) {
    slice_attributes a = {.step = step};
    if (!reduction_read_dimension(c, "slice", x, dimension, &a.dimension) ||
        !(step > 0 || REJECT(c, "the step must be positive, not %" PRId64, step)))
        return op_abandon(c);
    int64_t size = hp_tensor_size(c, x, dimension);
    a.start = clip_index(start, size);
    a.size = divide_up(max_i64(clip_index(stop, size) - a.start, 0), step);
    return op_apply(c, &slice_op, &a, &x, 1);
}

static hp_tensor pad_one(hp_ctx *c, hp_tensor x, int dimension, const int64_t amounts[2],
                         double value) {
    const int64_t most = INT32_MAX;
    int64_t size = hp_tensor_size(c, x, dimension);
    int64_t before = amounts[0];
    int64_t after = amounts[1];
    if (before < -size || after < -size || before > most || after > most ||
        size + min_i64(before, 0) + min_i64(after, 0) < 0) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "pad: a size of %" PRId64 " cannot be padded by %" PRId64 " and %" PRId64,
                      size, before, after);
        return POISON;
    }
    if (before < 0 || after < 0)
        x = hp_slice(c, x, dimension, max_i64(-before, 0), size + min_i64(after, 0), 1);
    return op_apply(c, &surround_op,
                    &(slice_attributes){.dimension = dimension,
                                        .start = max_i64(before, 0),
                                        .step = 1,
                                        .size = size + before + after,
                                        .fill = value},
                    &x, 1);
}

hp_tensor hp_pad(hp_ctx *c, hp_tensor x, const int64_t *amounts, int64_t count, double value) {
    int rank = (int)hp_tensor_rank(c, x);
    if (!amounts || count < 2 || count % 2 != 0 || count / 2 > rank) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "pad: %" PRId64 " amounts are not pairs for 1 to %d dimensions", count, rank);
        return POISON;
    }
    scope opened = scope_open(c);
    for (int pair = 0; pair < count / 2; pair++)
        x = pad_one(c, x, rank - 1 - pair, amounts + 2 * pair, value);
    return scope_close_returning(c, opened, x);
}
