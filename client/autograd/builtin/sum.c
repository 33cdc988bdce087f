/* The sum op, over any dimensions. */
#include "autograd/builtin/sum.h"

#include "autograd/builtin/expand.h"
#include "autograd/builtin/reduction.h"
#include "autograd/builtin/reshape.h"
#include "autograd/sharding/rule.h"
#include "kernels/math/reduction.h"

typedef struct sum_attributes {
    dimension_set over;
    bool keep;
    hp_dtype dtype; /* HP_NO_DTYPE: the input's, or int64 for integers */
} sum_attributes;

static bool infer(hp_ctx *c, op_call *call) {
    const sum_attributes *a = call->attributes;
    const tensor *x = call->inputs[0];
    hp_dtype usual = dtype_is_differentiable(x->dtype) ? x->dtype : HP_INT64;
    shape result = reduction_result_shape(&x->shape, a->over, a->keep);
    return op_add_output(c, call, a->dtype ? a->dtype : usual, &result);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    reduction_view x;
    if (!reduction_view_create(c, call->inputs[0], ((const sum_attributes *)call->attributes)->over,
                               out->dtype, &x))
        return false;
    kernel_sum(c, out->dtype, tensor_data(x.values), tensor_data(out),
               (dim_extents){.outer = x.outer, .length = x.length, .inner = x.inner});
    object_release(c, x.values);
    return true;
}

static void backward(hp_ctx *c, op_gradients *g) {
    const shape *original = &g->input_specs[0].shape;
    hp_tensor grad = hp_cast(c, g->grads[0], g->input_specs[0].dtype);
    g->results[0] = builtin_expand(
        c, reduction_unsqueeze(c, grad, original, ((const sum_attributes *)g->attributes)->over),
        original);
}

static void shard(rule *r) {
    const sum_attributes *a = r->call->attributes;
    rule_label_reduction(r, a->over, a->keep, HP_COMM_SUM);
}

OP_DEFINE(sum, sizeof(sum_attributes), .shard = shard, .linear = {OP_INPUT(0)}, .infer = infer,
          .kernel = kernel, .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_OUTPUT(0),
          .backward = backward,
          OP_SAMPLES({"3x37", "a.sum(1)", &(sum_attributes){.over = 0x2}},
                     {"70x3", "a.sum(0, True)", &(sum_attributes){.over = 0x1, .keep = true}},
                     {"2x3x4", "a.sum((0, 2))", &(sum_attributes){.over = 0x5}},
                     {"2x3", "a.sum()", &(sum_attributes){.over = 0x3}},
                     {"()", "a.sum()", &(sum_attributes){0}},
                     {"0x3", "a.sum(0)", &(sum_attributes){.over = 0x1}},
                     {"bool:2x5", "a.sum(1)", &(sum_attributes){.over = 0x2}},
                     {"complex:2x3", "a.sum(1)", &(sum_attributes){.over = 0x2}}));

hp_tensor builtin_sum(hp_ctx *c, hp_tensor x, dimension_set over, bool keep, hp_dtype dtype) {
    return op_apply(c, &sum_op, &(sum_attributes){.over = over, .keep = keep, .dtype = dtype},
                    HP_TENSORS(x));
}

hp_tensor hp_sum(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count, bool keep) {
    reduction_attributes how;
    return reduction_read(c, "sum", x, dimensions, count, &how)
               ? builtin_sum(c, x, how.over, keep, HP_NO_DTYPE)
               : op_abandon(c);
}

hp_tensor builtin_fit_gradient(hp_ctx *c, hp_tensor grad, const spec *input) {
    const tensor *found = tensor_of(c, grad);
    if (!found)
        return POISON;
    if (shape_equal(&found->shape, &input->shape))
        return found->dtype == input->dtype ? grad : hp_cast(c, grad, input->dtype);
    int added = found->shape.rank - input->shape.rank;
    dimension_set over = 0;
    for (int dimension = 0; dimension < found->shape.rank; dimension++)
        if (dimension < added ||
            input->shape.sizes[dimension - added] != found->shape.sizes[dimension])
            over |= 1U << dimension;
    return builtin_reshape(c, builtin_sum(c, grad, over, true, input->dtype), &input->shape);
}
