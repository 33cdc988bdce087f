/* A linear layer with a LoRA adapter. As separate ops the adapter's share of the time is several
 * times its share of the arithmetic, since it writes results as large as the layer's and adds them.
 * Here the layer's own GEMM adds the adapter's part. */
#include "ops/lora_linear.h"

#include "hp/autograd.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/gemm.h"
#include "ops/matmul.h"
#include "tensor/compact.h"

/* The fused ops take UP transposed, as [rank, out]. */
enum { X, WEIGHT, BIAS, DOWN, UP, INPUTS };
enum { GIVEN_LOW = INPUTS, GIVEN_GRAD }; /* the backward's further inputs */
enum { LOW = 1 };                        /* the second output: scale * x * transpose(down) */
enum { DOWN_GRAD, UP_GRAD, LOW_GRAD, X_GRAD, GRADS }; /* the backward's outputs */

typedef struct lora_backward_attributes {
    lora_linear_attributes layer;
    bool needs_x;
} lora_backward_attributes;

typedef struct lora_sizes {
    int64_t tokens;
    int64_t inputs;
    int64_t outputs;
    int64_t rank;
} lora_sizes;

static lora_sizes sizes_of(const op_call *call) {
    const shape *x = &call->inputs[X]->shape;
    return (lora_sizes){.tokens = shape_count_between(x, 0, x->rank - 1),
                        .inputs = call->inputs[DOWN]->shape.sizes[1],
                        .outputs = call->inputs[UP]->shape.sizes[1],
                        .rank = call->inputs[UP]->shape.sizes[0]};
}

/* ---- Forward and backward each take a matrix through the layer, in opposite directions ---- */

/* out = bias + in * weight + low * expand, where low = scale * in * transpose(project). */
typedef struct adapted_product {
    const tensor *in;      /* [tokens, depth] */
    const tensor *project; /* [rank, depth] */
    const tensor *expand;  /* [rank, columns] */
    const tensor *bias;    /* or NULL */
    const tensor *low;
    const tensor *out;      /* NULL if only `low` is wanted */
    bool transposes_weight; /* it is stored as [columns, depth] */
} adapted_product;

static gemm_operand matrix(const tensor *t, bool transposed) {
    if (compact_format(t) != GEMM_NATIVE)
        return compact_operand(t, transposed);
    int64_t columns = shape_from_end(&t->shape, 0);
    return (gemm_operand){.data = tensor_data(t),
                          .row_stride = transposed ? 1 : columns,
                          .column_stride = transposed ? columns : 1};
}

static void scale_in_place(hp_ctx *c, const tensor *t, double scale) {
    map_array elements = {.data = tensor_data(t), .dtype = t->dtype, .strides = {1}};
    map_run(c, &(map){.loops = &mul_loops,
                      .loop_dtype = t->dtype,
                      .input_count = 2,
                      .rank = 1,
                      .sizes = {tensor_count(t)},
                      .arrays = {elements,
                                 elements,
                                 {.data = &scale, .dtype = HP_FLOAT64, .is_host_scalar = true}}});
}

/* The product that gives `low`, but for its scale. */
static gemm_arguments low_product(const op_call *call, const adapted_product *p) {
    lora_sizes n = sizes_of(call);
    return (gemm_arguments){.dtype = p->in->dtype,
                            .a = matrix(p->in, false),
                            .b = matrix(p->project, true),
                            .out = tensor_data(p->low),
                            .rows = n.tokens,
                            .columns = n.rank,
                            .depth = p->project->shape.sizes[1]};
}

/* The product that gives `out`. */
static gemm_arguments layer_product(const op_call *call, const adapted_product *p) {
    lora_sizes n = sizes_of(call);
    int64_t columns = p->expand->shape.sizes[1];
    low_rank_term term = {.left = tensor_data(p->low),
                          .right = tensor_data(p->expand),
                          .right_stride = columns,
                          .rank = n.rank};
    return (gemm_arguments){.dtype = p->in->dtype,
                            .a = matrix(p->in, false),
                            .b = matrix(call->inputs[WEIGHT], p->transposes_weight),
                            .out = tensor_data(p->out),
                            .bias = tensor_data_or_null(p->bias),
                            .term = term,
                            .rows = n.tokens,
                            .columns = columns,
                            .depth = p->project->shape.sizes[1]};
}

static bool multiply(hp_ctx *c, const op_call *call, adapted_product p) {
    const lora_linear_attributes *a = call->attributes;
    gemm_arguments low = low_product(call, &p);
    if (!kernel_gemm(c, &low))
        return false;
    scale_in_place(c, p.low, a->scale);
    if (!p.out)
        return true;
    gemm_arguments layer = layer_product(call, &p);
    return kernel_gemm(c, &layer);
}

/* The layer's own product takes the most, as it widens a base weight. */
static int64_t scratch_bytes_of(const hp_ctx *c, const op_call *call, adapted_product p) {
    gemm_arguments largest = p.out ? layer_product(call, &p) : low_product(call, &p);
    return gpu_gemm_scratch_bytes(c, &largest);
}

static bool infer(hp_ctx *c, op_call *call) {
    lora_sizes n = sizes_of(call);
    hp_dtype dtype = call->inputs[X]->dtype;
    shape result = call->inputs[X]->shape;
    result.sizes[result.rank - 1] = n.outputs;
    return op_add_output(c, call, dtype, &result) &&
           op_add_output(c, call, dtype, &(shape){.rank = 2, .sizes = {n.tokens, n.rank}});
}

static adapted_product forward_product(const op_call *call) {
    const lora_linear_attributes *a = call->attributes;
    return (adapted_product){.in = call->inputs[X],
                             .project = call->inputs[DOWN],
                             .expand = call->inputs[UP],
                             .bias = call->inputs[BIAS],
                             .low = call->outputs[LOW],
                             .out = call->outputs[0],
                             .transposes_weight = !a->is_transposed};
}

static bool kernel(hp_ctx *c, const op_call *call) {
    return multiply(c, call, forward_product(call));
}

static int64_t gpu_scratch_bytes(const hp_ctx *c, const op_call *call) {
    return scratch_bytes_of(c, call, forward_product(call));
}

static bool backward_infer(hp_ctx *c, op_call *call) {
    static const int LIKE[GRADS] = {
        [DOWN_GRAD] = DOWN, [UP_GRAD] = UP, [LOW_GRAD] = GIVEN_LOW, [X_GRAD] = X};
    const lora_backward_attributes *a = call->attributes;
    for (int i = 0; i < (a->needs_x ? GRADS : X_GRAD); i++)
        if (!op_add_output(c, call, call->inputs[X]->dtype, &call->inputs[LIKE[i]]->shape))
            return false;
    return true;
}

/* out [rank, columns] = transpose(low [tokens, rank]) * wide [tokens, columns]. */
static bool sum_over_tokens(hp_ctx *c, const tensor *low, const tensor *wide, const tensor *out) {
    return kernel_gemm(c, &(gemm_arguments){.dtype = out->dtype,
                                            .a = matrix(low, true),
                                            .b = matrix(wide, false),
                                            .out = tensor_data(out),
                                            .rows = out->shape.sizes[0],
                                            .columns = out->shape.sizes[1],
                                            .depth = low->shape.sizes[0]});
}

static adapted_product backward_product(const op_call *call) {
    const lora_backward_attributes *a = call->attributes;
    return (adapted_product){.in = call->inputs[GIVEN_GRAD],
                             .project = call->inputs[UP],
                             .expand = call->inputs[DOWN],
                             .low = call->outputs[LOW_GRAD],
                             .out = a->needs_x ? call->outputs[X_GRAD] : NULL,
                             .transposes_weight = a->layer.is_transposed};
}

static bool backward_kernel(hp_ctx *c, const op_call *call) {
    adapted_product back = backward_product(call);
    return sum_over_tokens(c, call->inputs[GIVEN_LOW], back.in, call->outputs[UP_GRAD]) &&
           multiply(c, call, back) &&
           sum_over_tokens(c, back.low, call->inputs[X], call->outputs[DOWN_GRAD]);
}

static int64_t backward_gpu_scratch_bytes(const hp_ctx *c, const op_call *call) {
    return scratch_bytes_of(c, call, backward_product(call));
}

OP_DEFINE_UNLISTED(fused_lora_linear_backward, sizeof(lora_backward_attributes),
                   .optional = OP_INPUT(BIAS), .infer = backward_infer, .kernel = backward_kernel,
                   .gpu_scratch_bytes = backward_gpu_scratch_bytes,
                   .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL, .compact = OP_INPUT(WEIGHT));

static void backward(hp_ctx *c, op_gradients *g) {
    const hp_tensor *in = g->inputs;
    lora_backward_attributes a = {.layer = *(const lora_linear_attributes *)g->attributes,
                                  .needs_x = g->needed[X]};
    hp_tensor grads[GRADS];
    op_run(c, &fused_lora_linear_backward_op, &a,
           HP_TENSORS(in[X], in[WEIGHT], NULL, in[DOWN], in[UP], g->outputs[LOW], g->grads[0]),
           grads, GRADS);
    g->results[X] = grads[X_GRAD];
    g->results[DOWN] = grads[DOWN_GRAD];
    g->results[UP] = grads[UP_GRAD];
}

static hp_tensor unfused(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const lora_linear_attributes *a = attributes;
    hp_tensor base = matmul_linear(c, inputs[X], inputs[WEIGHT], inputs[BIAS], a->is_transposed);
    hp_tensor low = matmul_linear(c, inputs[X], inputs[DOWN], NULL, false);
    low = hp_mul(c, low, hp_number(c, a->scale));
    return hp_add(c, base, matmul_linear(c, low, inputs[UP], NULL, true));
}

/* The FLOPs for an element of the result. */
static int64_t work(const op_call *call) {
    return 2 * sizes_of(call).inputs;
}

#define SAVED (OP_INPUT(INPUTS) - 1 + OP_OUTPUT(LOW))

OP_DEFINE_UNLISTED(fused_lora_linear, sizeof(lora_linear_attributes), .optional = OP_INPUT(BIAS),
                   .infer = infer, .kernel = kernel, .gpu_scratch_bytes = gpu_scratch_bytes,
                   .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL, .compact = OP_INPUT(WEIGHT),
                   .is_costly = true, .work = work, .backward = backward, .unfused = unfused,
                   .saves = {[X] = SAVED, [DOWN] = SAVED, [UP] = SAVED},
                   .constant = OP_OUTPUT(LOW));

/* ---- The op that chooses ---- */

/* Whether the inputs are plain and of one wide dtype, and only the adapter trains. */
static bool can_fuse(hp_ctx *c, const hp_tensor *inputs) {
    hp_dtype dtype = op_spec_of(c, inputs[X]).dtype;
    bool can = (dtype == HP_FLOAT32 && !c->mode.autocast_enabled) || dtype == HP_FLOAT64;
    for (int i = 0; can && i < INPUTS; i++)
        can = !inputs[i] ||
              (op_is_plain_tensor(c, inputs[i]) && hp_tensor_dtype(c, inputs[i]) == dtype &&
               !((i == WEIGHT || i == BIAS) && hp_tensor_requires_grad(c, inputs[i])));
    return can;
}

/* Whether the shapes fit, with a small rank. The separate ops explain those that do not. */
static bool has_fused_shapes(hp_ctx *c, const lora_linear_attributes *a, const hp_tensor *inputs) {
    shape x = op_spec_of(c, inputs[X]).shape;
    shape up = op_spec_of(c, inputs[UP]).shape;
    if (x.rank < 1 || up.rank != 2 || up.sizes[0] > GEMM_LARGEST_RANK)
        return false;
    int64_t in = shape_from_end(&x, 0);
    int64_t out = up.sizes[1];
    const shape wanted[] = {
        [WEIGHT] = {.rank = 2, .sizes = {a->is_transposed ? in : out, a->is_transposed ? out : in}},
        [BIAS] = {.rank = 1, .sizes = {out}},
        [DOWN] = {.rank = 2, .sizes = {up.sizes[0], in}}};
    for (int i = WEIGHT; i <= DOWN; i++) {
        shape found = inputs[i] ? op_spec_of(c, inputs[i]).shape : wanted[i];
        if (!shape_equal(&found, &wanted[i]))
            return false;
    }
    return true;
}

static hp_tensor formula(hp_ctx *c, const void *attributes, const hp_tensor *given) {
    hp_tensor inputs[INPUTS] = {given[X], given[WEIGHT], given[BIAS], given[DOWN],
                                hp_transpose(c, given[UP], 0, 1)};
    if (can_fuse(c, inputs) && has_fused_shapes(c, attributes, inputs))
        return op_apply(c, &fused_lora_linear_op, attributes, inputs, INPUTS);
    return unfused(c, attributes, inputs);
}

OP_DEFINE(lora_linear, .optional = OP_INPUT(BIAS), .compose = formula,
          OP_SAMPLES({"2x3x4 fixed:5x4 fixed:5 2x4 5x2", "a @ b.T + c + 1.5 * a @ d.T @ e.T",
                      &(lora_linear_attributes){.scale = 1.5}},
                     {"fixed:3x4 fixed:4x2 - 1x4 2x1", "a @ b + 2 * a @ d.T @ e.T",
                      &(lora_linear_attributes){.scale = 2, .is_transposed = true}},
                     {"3x4 fixed:4x2 - 3x4 2x3", "a @ b + 2 * a @ d.T @ e.T",
                      &(lora_linear_attributes){.scale = 2, .is_transposed = true}},
                     {"0x2 fixed:3x2 - 1x2 3x1", "a @ b.T + a @ d.T @ e.T",
                      &(lora_linear_attributes){.scale = 1}},
                     {"3x2 2x2 2 1x2 2x1", "a @ b.T + c + a @ d.T @ e.T",
                      &(lora_linear_attributes){.scale = 1}}));

hp_tensor lora_linear(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias, hp_tensor down,
                      hp_tensor up, lora_linear_attributes attributes) {
    return op_apply(c, &lora_linear_op, &attributes, HP_TENSORS(x, weight, bias, down, up));
}
