/* A language model's head and its loss as one op, which never holds all the logits. The weight may
 * be sharded by classes, as in a vocabulary-parallel head. */
#include "kernels/nn/linear_cross_entropy.h"
#include "autograd/sharding/rule.h"
#include "device/gpu.h"
#include "hp/autograd.h"
#include "kernels/buffers.h"
#include "ops/cross_entropy.h"
#include "ops/indices.h"
#include "ops/loss.h"
#include "ops/softcap.h"
#include "runtime/sized.h"
#include "tensor/compact.h"
#include "tensor/transfer.h"

enum { X, WEIGHT, TARGETS, ROWS, ROW_IDS };
enum { GIVEN_STATS = ROW_IDS + 1, GIVEN_KEPT, GIVEN_GRAD }; /* the backward's further inputs */
enum { LOSSES, STATS, KEPT };                               /* the outputs */
enum { WEIGHT_GRAD, X_GRAD, ROWS_GRAD, GRADS };             /* and those of the backward */

#define STAND_INS (OP_INPUT(ROWS) | OP_INPUT(ROW_IDS))
#define FLOATING (OP_INPUT(X) | OP_INPUT(WEIGHT) | OP_INPUT(ROWS))

/* The input of which each output of the backward is the gradient. */
static const int INPUT_OF[GRADS] = {[WEIGHT_GRAD] = WEIGHT, [X_GRAD] = X, [ROWS_GRAD] = ROWS};

/* How many logits are kept for backward, which computes the others again. A GPU keeps as many as
 * fit in a share of its memory. Under fast math the number is fixed, since it gives products their
 * shapes, and those decide the bits of the vendor's library. */
static const int64_t MOST_KEPT = 16 << 20;
static const int64_t MOST_KEPT_FAST = 256 << 20;
static const int64_t GPU_SHARES = 32;

typedef struct linear_loss_attributes {
    int64_t ignore_index;
    double softcap;
    int64_t kept_count;    /* the tokens whose logits are kept */
    bool is_needed[GRADS]; /* in the backward; a gradient that is not has no columns */
} linear_loss_attributes;

static bool check_stand_ins(hp_ctx *c, const op_call *call) {
    const tensor *rows = call->inputs[ROWS];
    const tensor *ids = call->inputs[ROW_IDS];
    if (!rows || !ids)
        return (!rows && !ids) || REJECT(c, "give both rows and row_ids, or neither");
    shape wanted = {.rank = 2, .sizes = {tensor_count(ids), call->inputs[WEIGHT]->shape.sizes[1]}};
    if (ids->shape.rank != 1 || !shape_equal(&rows->shape, &wanted))
        return REJECT(c, "the rows %s do not fit their ids %s and the weight %s",
                      shape_describe(&rows->shape).text, shape_describe(&ids->shape).text,
                      shape_describe(&call->inputs[WEIGHT]->shape).text);
    return indices_check_dtype(c, ids, "row id");
}

static bool infer(hp_ctx *c, op_call *call) {
    const linear_loss_attributes *a = call->attributes;
    const shape *x = &call->inputs[X]->shape;
    const shape *weight = &call->inputs[WEIGHT]->shape;
    const tensor *targets = call->inputs[TARGETS];
    shape tokens = shape_prefix(x, x->rank > 0 ? x->rank - 1 : 0);
    if (x->rank == 0 || weight->rank != 2 || shape_from_end(x, 0) != weight->sizes[1] ||
        !shape_equal(&tokens, &targets->shape))
        return REJECT(c,
                      "the input %s, the weight %s and the targets %s do not fit; they are [..., "
                      "width], [classes, width] and [...]",
                      shape_describe(x).text, shape_describe(weight).text,
                      shape_describe(&targets->shape).text);
    hp_dtype dtype;
    if (!op_lowered_dtype(c, call, FLOATING, &dtype) ||
        !indices_check_dtype(c, targets, "target") || !check_stand_ins(c, call))
        return false;
    hp_dtype wide = dtype_widened(dtype);
    return op_add_output(c, call, c->mode.autocast_enabled ? wide : dtype, &tokens) &&
           op_add_output(c, call, wide, &(shape){.rank = 2, .sizes = {shape_count(&tokens), 2}}) &&
           op_add_output(c, call, wide,
                         &(shape){.rank = 2, .sizes = {a->kept_count, weight->sizes[0]}});
}

/* All that needs no data. */
static linear_loss_arguments describe_sizes(const op_call *call) {
    const linear_loss_attributes *a = call->attributes;
    const tensor *weight = call->inputs[WEIGHT];
    const tensor *ids = call->inputs[ROW_IDS];
    return (linear_loss_arguments){
        .dtype = weight->dtype,
        .weight_format = compact_format(weight),
        .tokens = tensor_count(call->inputs[TARGETS]),
        .width = weight->shape.sizes[1],
        .classes = weight->shape.sizes[0],
        .row_count = ids ? tensor_count(ids) : 0,
        .ignore_index = a->ignore_index,
        .first_class = op_stripe_of_input(call, WEIGHT, 0).start,
        .softcap = a->softcap,
        .kept_count = a->kept_count,
    };
}

static linear_loss_arguments describe(hp_ctx *c, const op_call *call, const tensor *kept) {
    const tensor *ids = call->inputs[ROW_IDS];
    linear_loss_arguments head = describe_sizes(call);
    head.x = tensor_data(call->inputs[X]);
    head.weight = tensor_data(call->inputs[WEIGHT]);
    head.targets = tensor_host_values(c, call->inputs[TARGETS]);
    head.rows = tensor_data_or_null(call->inputs[ROWS]);
    head.row_ids = ids ? tensor_host_values(c, ids) : NULL;
    head.kept = tensor_data(kept);
    return head;
}

/* It serves both passes. Only the backward's attributes need gradients. */
static int64_t gpu_scratch_bytes(const hp_ctx *c, const op_call *call) {
    const linear_loss_attributes *a = call->attributes;
    linear_loss_arguments head = describe_sizes(call);
    int64_t given_rows = call->input_count > GIVEN_KEPT ? a->kept_count : 0;
    linear_loss_products products = {.logit_rows = max_i64(head.tokens - given_rows, 0),
                                     .has_x_grad = a->is_needed[X_GRAD],
                                     .has_weight_grad = a->is_needed[WEIGHT_GRAD]};
    return gpu_linear_loss_scratch_bytes(c, &head, products);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    linear_loss_arguments head = describe(c, call, call->outputs[KEPT]);
    int64_t classes = op_stripe_of_input(call, WEIGHT, 0).block_length;
    if (!indices_check_range(c, call->inputs[TARGETS], classes, &head.ignore_index, "target") ||
        (head.row_ids && !indices_check_range(c, call->inputs[ROW_IDS], classes, NULL, "row id")))
        return false;
    cross_entropy_arguments loss = {.targets = tensor_data(call->inputs[TARGETS]),
                                    .out = tensor_data(call->outputs[LOSSES]),
                                    .stats = tensor_data(call->outputs[STATS]),
                                    .rows = head.tokens,
                                    .ignore_index = head.ignore_index};
    cross_entropy_partial *partials = kernel_allocate(c, (size_t)head.tokens * sizeof *partials);
    loss.partials = partials;
    bool is_done =
        partials && kernel_linear_loss(c, &head, partials) &&
        cross_entropy_combine(c, loss, head.dtype, call, op_axes_cutting_input(call, WEIGHT, 0));
    kernel_free(c, partials);
    return is_done;
}

/* Only the classes are sharded. Forward joins the shards itself, and backward leaves the gradients
 * of what is replicated as partial sums. */
static void shard(rule *r) {
    int classes = rule_add_label(r);
    rule_bind(r, classes, WEIGHT, 0);
    r->need_order = 1U << classes;
    r->need_elements = r->need_order;
    if (r->call->input_count > GIVEN_KEPT) {
        rule_bind(r, classes, GIVEN_KEPT, 1);
        rule_bind(r, classes, RULE_OUTPUT(r->call, WEIGHT_GRAD), 0);
    } else {
        rule_bind(r, classes, RULE_OUTPUT(r->call, KEPT), 1);
        r->joined = r->need_order;
    }
}

static bool backward_infer(hp_ctx *c, op_call *call) {
    const linear_loss_attributes *a = call->attributes;
    for (int i = 0; i < GRADS && call->inputs[INPUT_OF[i]]; i++) {
        const tensor *input = call->inputs[INPUT_OF[i]];
        shape of = input->shape;
        if (!a->is_needed[i])
            of.sizes[of.rank - 1] = 0;
        if (!op_add_output(c, call, input->dtype, &of))
            return false;
    }
    return true;
}

static void *gradient_data(const op_call *call, int output) {
    const linear_loss_attributes *a = call->attributes;
    return a->is_needed[output] ? tensor_data(call->outputs[output]) : NULL;
}

static bool backward_kernel(hp_ctx *c, const op_call *call) {
    linear_loss_arguments head = describe(c, call, call->inputs[GIVEN_KEPT]);
    head.stats = tensor_data(call->inputs[GIVEN_STATS]);
    head.grad = tensor_data(call->inputs[GIVEN_GRAD]);
    head.x_grad = gradient_data(call, X_GRAD);
    head.weight_grad = gradient_data(call, WEIGHT_GRAD);
    head.rows_grad = gradient_data(call, ROWS_GRAD);
    return ctx_ok(c) && kernel_linear_loss_backward(c, &head);
}

OP_DEFINE_UNLISTED(linear_cross_entropy_backward, sizeof(linear_loss_attributes), .shard = shard,
                   .optional = STAND_INS, .infer = backward_infer, .kernel = backward_kernel,
                   .gpu_scratch_bytes = gpu_scratch_bytes, .runs_on_gpu = op_gpu_has_dtypes,
                   .dense = OP_ALL, .compact = OP_INPUT(WEIGHT));

static void backward(hp_ctx *c, op_gradients *g) {
    const hp_tensor *in = g->inputs;
    linear_loss_attributes a = *(const linear_loss_attributes *)g->attributes;
    hp_tensor grads[GRADS];
    for (int i = 0; i < GRADS; i++)
        a.is_needed[i] = g->needed[INPUT_OF[i]];
    op_run_out(c, g->grad_buffers[WEIGHT], &linear_cross_entropy_backward_op, &a,
               HP_TENSORS(in[X], in[WEIGHT], in[TARGETS], in[ROWS], in[ROW_IDS], g->outputs[STATS],
                          g->outputs[KEPT], g->grads[LOSSES]),
               grads, GRADS);
    for (int i = 0; i < GRADS; i++)
        g->results[INPUT_OF[i]] = a.is_needed[i] ? grads[i] : NULL;
}

/* The weight with the rows that stand in. */
static hp_tensor patch_weight(hp_ctx *c, const hp_tensor *inputs) {
    hp_tensor classes = hp_unsqueeze(c, hp_arange(c, 0, hp_tensor_size(c, inputs[WEIGHT], 0)), 1);
    hp_tensor choices =
        hp_cast(c, hp_eq(c, classes, inputs[ROW_IDS]), hp_tensor_dtype(c, inputs[ROWS]));
    hp_tensor is_kept = hp_eq(c, hp_sum(c, choices, HP_INTS(1), true), hp_integer(c, 0));
    return hp_where(c, is_kept, inputs[WEIGHT], hp_matmul(c, choices, inputs[ROWS]));
}

static hp_tensor unfused(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const linear_loss_attributes *a = attributes;
    hp_tensor weight = inputs[ROWS] ? patch_weight(c, inputs) : inputs[WEIGHT];
    hp_loss_options each = {
        .size = sizeof each, .reduction = HP_LOSS_NONE, .ignore_index = &a->ignore_index};
    hp_tensor logits = softcap_apply(c, hp_linear(c, inputs[X], weight, NULL), a->softcap);
    return hp_cross_entropy(c, logits, inputs[TARGETS], &each);
}

/* The FLOPs for a token's loss, if it counts. */
static int64_t work(const op_call *call) {
    return 2 * tensor_count(call->inputs[WEIGHT]);
}

#define SAVED \
    (FLOATING | OP_INPUT(TARGETS) | OP_INPUT(ROW_IDS) | OP_OUTPUT(STATS) | OP_OUTPUT(KEPT))

OP_DEFINE(linear_cross_entropy, sizeof(linear_loss_attributes), .shard = shard,
          .optional = STAND_INS, .infer = infer, .kernel = kernel,
          .gpu_scratch_bytes = gpu_scratch_bytes, .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL,
          .compact = OP_INPUT(WEIGHT), .is_costly = true, .work = work, .backward = backward,
          .unfused = unfused, .saves = {[X] = SAVED, [WEIGHT] = SAVED, [ROWS] = SAVED},
          .constant = OP_OUTPUT(STATS) | OP_OUTPUT(KEPT),
          OP_SAMPLES(
              {"5x3 19x3 int19:5 - -", "F.cross_entropy(a @ b.T, c, reduction='none')",
               &(linear_loss_attributes){.ignore_index = -100, .kept_count = 2}},
              {"2x4x3 fixed:4x3 int3:2x4 - -",
               "F.cross_entropy((a @ b.T).mT, c, ignore_index=1, reduction='none')",
               &(linear_loss_attributes){.ignore_index = 1, .kept_count = 8}},
              {"6x2 5x2 int5:6 1x2 int5:1",
               "F.cross_entropy(a @ b.index_copy(0, e, d).T, c, reduction='none')",
               &(linear_loss_attributes){.ignore_index = -100}},
              {"3x2 4x2 int1:3 - -",
               "F.cross_entropy(a @ b.T, c, ignore_index=0, reduction='none')",
               &(linear_loss_attributes){.ignore_index = 0}},
              {"5x3 19x3 int19:5 1x3 int19:1",
               "F.cross_entropy(2 * (a @ b.index_copy(0, e, d).T / 2).tanh(), c, reduction='none')",
               &(linear_loss_attributes){.ignore_index = -100, .softcap = 2, .kept_count = 2}}));

/* On meta it is for the planned GPU, or else the context's own device. */
static int64_t most_kept_logits(hp_ctx *c, hp_tensor x) {
    const tensor *input = tensor_of(c, x);
    const gpu *g =
        (input && !tensor_is_meta(input) ? tensor_device(input) : c->tensor->device)->gpu;
    if (c->devices->planned_gpu)
        g = c->devices->planned_gpu;
    if (g && gpu_has_fast_math(c, g))
        return MOST_KEPT_FAST;
    return g ? g->memory.limit_bytes / GPU_SHARES / (int64_t)sizeof(float) : MOST_KEPT;
}

static int64_t count_kept_tokens(hp_ctx *c, const hp_tensor *inputs) {
    bool has_backward = false;
    for (int i = 0; i < GRADS; i++)
        has_backward = has_backward ||
                       (inputs[INPUT_OF[i]] && hp_tensor_requires_grad(c, inputs[INPUT_OF[i]]));
    shape weight = op_spec_of(c, inputs[WEIGHT]).shape;
    if (!has_backward || !c->mode.grad_enabled || weight.rank != 2)
        return 0;
    int64_t fitting = most_kept_logits(c, inputs[X]) / max_i64(weight.sizes[0], 1);
    return min_i64(hp_tensor_count(c, inputs[TARGETS]), fitting);
}

hp_tensor hp_linear_cross_entropy(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor targets,
                                  const hp_linear_loss_options *given) {
    hp_linear_loss_options options;
    hp_loss_options loss;
    if (!SIZED_READ(c, &options, given, "hp_linear_loss_options") ||
        !loss_read_options(c, options.loss, &loss) || !softcap_check(c, options.softcap))
        return POISON;
    scope opened = scope_open(c);
    hp_tensor inputs[] = {x, weight, targets, options.rows, options.row_ids};
    linear_loss_attributes a = {.ignore_index = cross_entropy_ignore_index(&loss),
                                .softcap = options.softcap,
                                .kept_count = count_kept_tokens(c, inputs)};
    hp_tensor losses = op_apply(c, &linear_cross_entropy_op, &a, inputs, COUNT_OF(inputs));
    return scope_close_returning(c, opened, cross_entropy_reduce(c, losses, targets, &loss));
}
