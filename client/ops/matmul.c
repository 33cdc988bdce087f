/* Matrix multiplication: matmul and linear. Transposition is part of the op, so that a gradient
 * comes out in the layout of its input and needs no copy. */
#include "ops/matmul.h"

#include "autograd/builtin/reshape.h"
#include "autograd/sharding/rule.h"
#include "kernels/math/gemm.h"
#include "tensor/compact.h"

enum { A, B, BIAS };

static int64_t rows_of(const tensor *t, bool transposed) {
    return shape_from_end(&t->shape, transposed ? 0 : 1);
}

static int64_t columns_of(const tensor *t, bool transposed) {
    return rows_of(t, !transposed);
}

static bool infer(hp_ctx *c, op_call *call) {
    const matmul_attributes *how = call->attributes;
    const tensor *a = call->inputs[A];
    const tensor *b = call->inputs[B];
    const tensor *bias = call->inputs[BIAS];
    hp_dtype dtype = how->dtype;
    if (!dtype && !op_lowered_dtype(c, call, OP_ALL, &dtype))
        return false;
    if (columns_of(a, how->transpose_a) != rows_of(b, how->transpose_b))
        return REJECT(c, "inner sizes differ, %s and %s%s", shape_describe(&a->shape).text,
                      shape_describe(&b->shape).text, how->transpose_b ? " transposed" : "");
    shape result = shape_prefix(&a->shape, a->shape.rank - 2);
    shape other = shape_prefix(&b->shape, b->shape.rank - 2);
    if (!shape_broadcast(&result, &other))
        return REJECT(c, "batches do not broadcast, %s and %s", shape_describe(&a->shape).text,
                      shape_describe(&b->shape).text);
    result.sizes[result.rank++] = rows_of(a, how->transpose_a);
    result.sizes[result.rank++] = columns_of(b, how->transpose_b);
    if (bias &&
        !shape_equal(&bias->shape, &(shape){.rank = 1, .sizes = {shape_from_end(&result, 0)}}))
        return REJECT(c, "the bias is %s, but the result is %s", shape_describe(&bias->shape).text,
                      shape_describe(&result).text);
    return op_add_output(c, call, dtype, &result);
}

static gemm_format format_of(hp_dtype dtype) {
    return dtype == HP_BFLOAT16 ? GEMM_BFLOAT16 : dtype == HP_FLOAT16 ? GEMM_FLOAT16 : GEMM_NATIVE;
}

static bool is_readable(const tensor *t, hp_dtype dtype) {
    int last = t->shape.rank - 1;
    return dtype_widened(t->dtype) == dtype &&
           gemm_can_read(t->shape.sizes[last - 1], t->shape.sizes[last], t->strides[last - 1],
                         t->strides[last]);
}

/* The tensor, or a copy of it if a GEMM in `dtype` cannot read it as it is. */
static tensor *readable_by_gemm(hp_ctx *c, tensor *t, hp_dtype dtype) {
    return is_readable(t, dtype) ? object_retain(t) : tensor_clone(c, t, dtype);
}

static gemm_operand to_operand(const tensor *t, bool transposed, int batch_rank,
                               int64_t *batch_strides) {
    int last = t->shape.rank - 1;
    for (int dimension = 0; dimension < batch_rank; dimension++) {
        int own = dimension + t->shape.rank - 2 - batch_rank;
        batch_strides[dimension] = own >= 0 && t->shape.sizes[own] > 1 ? t->strides[own] : 0;
    }
    gemm_operand operand = {.data = tensor_data(t),
                            .format = format_of(t->dtype),
                            .row_stride = t->strides[transposed ? last : last - 1],
                            .column_stride = t->strides[transposed ? last - 1 : last]};
    if (compact_format(t) != GEMM_NATIVE)
        operand = compact_operand(t, transposed);
    operand.batch_strides = batch_strides;
    return operand;
}

/* The result points into `batch_strides`. */
static gemm_arguments describe(const op_call *call, const tensor *a, const tensor *b,
                               int64_t batch_strides[2][HP_MAX_RANK]) {
    const matmul_attributes *how = call->attributes;
    const tensor *out = call->outputs[0];
    int batch_rank = out->shape.rank - 2;
    return (gemm_arguments){.dtype = out->dtype,
                            .a = to_operand(a, how->transpose_a, batch_rank, batch_strides[A]),
                            .b = to_operand(b, how->transpose_b, batch_rank, batch_strides[B]),
                            .bias = tensor_data_or_null(call->inputs[BIAS]),
                            .out = tensor_data(out),
                            .rows = rows_of(out, false),
                            .columns = columns_of(out, false),
                            .depth = columns_of(a, how->transpose_a),
                            .batch_rank = batch_rank,
                            .batch_sizes = out->shape.sizes};
}

static bool multiply(hp_ctx *c, const op_call *call, const tensor *a, const tensor *b) {
    int64_t batch_strides[2][HP_MAX_RANK];
    gemm_arguments product = describe(call, a, b, batch_strides);
    return kernel_gemm(c, &product);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    tensor *a = readable_by_gemm(c, call->inputs[A], call->outputs[0]->dtype);
    tensor *b = readable_by_gemm(c, call->inputs[B], call->outputs[0]->dtype);
    bool done = a && b && multiply(c, call, a, b);
    object_release(c, a);
    object_release(c, b);
    return done;
}

static int64_t gpu_scratch_bytes(const hp_ctx *c, const op_call *call) {
    hp_dtype dtype = call->outputs[0]->dtype;
    int64_t copies = 0;
    for (int i = A; i <= B; i++)
        if (!is_readable(call->inputs[i], dtype))
            copies += tensor_count(call->inputs[i]) * (int64_t)dtype_size(dtype);
    int64_t batch_strides[2][HP_MAX_RANK];
    gemm_arguments product = describe(call, call->inputs[A], call->inputs[B], batch_strides);
    return copies + gpu_gemm_scratch_bytes(c, &product);
}

extern const op matmul_op;

static hp_tensor gradient_of(hp_ctx *c, const op_gradients *g, int input, hp_tensor left,
                             bool transpose_left, hp_tensor right, bool transpose_right) {
    matmul_attributes how = {.transpose_a = transpose_left,
                             .transpose_b = transpose_right,
                             .dtype = g->input_specs[input].dtype};
    return op_apply_out(c, g->grad_buffers[input], &matmul_op, &how, HP_TENSORS(left, right, NULL));
}

static void backward(hp_ctx *c, op_gradients *g) {
    const matmul_attributes *how = g->attributes;
    hp_tensor grad = g->grads[0];
    if (g->needed[A] && how->transpose_a)
        g->results[A] = gradient_of(c, g, A, g->inputs[B], how->transpose_b, grad, true);
    else if (g->needed[A])
        g->results[A] = gradient_of(c, g, A, grad, false, g->inputs[B], !how->transpose_b);
    if (g->needed[B] && how->transpose_b)
        g->results[B] = gradient_of(c, g, B, grad, true, g->inputs[A], how->transpose_a);
    else if (g->needed[B])
        g->results[B] = gradient_of(c, g, B, g->inputs[A], !how->transpose_a, grad, false);
    g->results[BIAS] = grad;
}

static void shard(rule *r) {
    const op_call *call = r->call;
    const matmul_attributes *how = call->attributes;
    int result = RULE_OUTPUT(call, 0);
    int a_last = call->inputs[A]->shape.rank - 1;
    int b_last = call->inputs[B]->shape.rank - 1;
    int last = call->outputs[0]->shape.rank - 1;
    rule_label_broadcast(r, 2, OP_INPUT(BIAS));
    int rows = rule_add_label(r);
    rule_bind(r, rows, A, a_last - !how->transpose_a);
    rule_bind(r, rows, result, last - 1);
    int columns = rule_add_label(r);
    rule_bind(r, columns, B, b_last - how->transpose_b);
    rule_bind(r, columns, BIAS, 0);
    rule_bind(r, columns, result, last);
    int depth = rule_add_label(r);
    rule_bind(r, depth, A, a_last - how->transpose_a);
    rule_bind(r, depth, B, b_last - !how->transpose_b);
    r->addends = OP_INPUT(BIAS);
}

static int64_t work(const op_call *call) {
    const matmul_attributes *how = call->attributes;
    return 2 * columns_of(call->inputs[A], how->transpose_a);
}

OP_DEFINE(matmul, sizeof(matmul_attributes), .shard = shard, .linear = {OP_INPUT(A), OP_INPUT(B)},
          .optional = OP_INPUT(BIAS), .infer = infer, .kernel = kernel,
          .runs_on_gpu = op_gpu_has_dtypes, .gpu_scratch_bytes = gpu_scratch_bytes,
          .dense = OP_INPUT(BIAS) | OP_OUTPUT(0), .compact = OP_INPUT(B), .is_costly = true,
          .work = work, .backward = backward, .saves = {OP_INPUT(B), OP_INPUT(A)},
          OP_SAMPLES({"3x4 4x5 5", "a @ b + c", &(matmul_attributes){0}},
                     {"3x4 5x4 -", "a @ b.T", &(matmul_attributes){.transpose_b = true}},
                     {"4x3 4x1 -", "a.T @ b", &(matmul_attributes){.transpose_a = true}},
                     {"2x4x3 5x4 -", "a.mT @ b.T",
                      &(matmul_attributes){.transpose_a = true, .transpose_b = true}},
                     {"2x1x3x4 3x4x2 -", "a @ b", &(matmul_attributes){0}},
                     {"1x1 1x1 -", "a @ b", &(matmul_attributes){0}},
                     {"3x0 0x2 2", "a @ b + c", &(matmul_attributes){0}},
                     {"0x3 3x2 -", "a @ b", &(matmul_attributes){0}}));

hp_tensor matmul_apply(hp_ctx *c, hp_tensor a, hp_tensor b, hp_tensor bias,
                       matmul_attributes attributes) {
    return op_apply(c, &matmul_op, &attributes, HP_TENSORS(a, b, bias));
}

hp_tensor matmul_linear(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                        bool stored_transposed) {
    const tensor *input = op_begin(c, "linear", x);
    const tensor *stored = tensor_of(c, weight);
    if (!input || !stored)
        return op_abandon(c);
    if (input->shape.rank < 1 || stored->shape.rank != 2 ||
        shape_from_end(&input->shape, 0) != rows_of(stored, !stored_transposed)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the input %s does not fit the weight %s, which is %s",
                      shape_describe(&input->shape).text, shape_describe(&stored->shape).text,
                      stored_transposed ? "[in, out]" : "[out, in]");
        return op_abandon(c);
    }
    matmul_attributes how = {.transpose_b = !stored_transposed};
    if (input->shape.rank == 2)
        return matmul_apply(c, x, weight, bias, how);
    shape result = input->shape;
    int last = result.rank - 1;
    shape flat = {.rank = 2, .sizes = {shape_count_between(&result, 0, last), result.sizes[last]}};
    result.sizes[last] = columns_of(stored, !stored_transposed);
    scope opened = scope_open(c);
    hp_tensor rows = matmul_apply(c, builtin_reshape(c, x, &flat), weight, bias, how);
    return scope_close_returning(c, opened, builtin_reshape(c, rows, &result));
}

hp_tensor hp_linear(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias) {
    return matmul_linear(c, x, weight, bias, false);
}

/* A vector takes part as a matrix of one row or column, which the result then loses. */
static hp_tensor multiply_with_vectors(hp_ctx *c, hp_tensor a, hp_tensor b, const shape *of_a,
                                       const shape *of_b) {
    scope opened = scope_open(c);
    hp_tensor left = of_a->rank == 1
                         ? builtin_reshape(c, a, &(shape){.rank = 2, .sizes = {1, of_a->sizes[0]}})
                         : a;
    hp_tensor right = of_b->rank == 1
                          ? builtin_reshape(c, b, &(shape){.rank = 2, .sizes = {of_b->sizes[0], 1}})
                          : b;
    hp_tensor whole = matmul_apply(c, left, right, NULL, (matmul_attributes){0});
    const tensor *found = tensor_of(c, whole);
    shape result = found ? shape_prefix(&found->shape, found->shape.rank - 2) : (shape){0};
    if (of_a->rank > 1)
        result.sizes[result.rank++] = shape_from_end(of_a, 1);
    if (of_b->rank > 1)
        result.sizes[result.rank++] = shape_from_end(of_b, 0);
    return scope_close_returning(c, opened, builtin_reshape(c, whole, &result));
}

hp_tensor hp_matmul(hp_ctx *c, hp_tensor a, hp_tensor b) {
    const tensor *left = op_begin(c, "matmul", a);
    const tensor *right = tensor_of(c, b);
    if (left && right && (left->shape.rank == 0 || right->shape.rank == 0))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "cannot multiply a scalar, %s and %s",
                      shape_describe(&left->shape).text, shape_describe(&right->shape).text);
    if (!left || !right || !ctx_ok(c))
        return op_abandon(c);
    if (left->shape.rank == 1 || right->shape.rank == 1)
        return multiply_with_vectors(c, a, b, &left->shape, &right->shape);
    /* A batch times one matrix is one large GEMM. */
    if (left->shape.rank > 2 && right->shape.rank == 2 &&
        columns_of(left, false) == rows_of(right, false))
        return matmul_linear(c, a, b, NULL, true);
    return matmul_apply(c, a, b, NULL, (matmul_attributes){0});
}
