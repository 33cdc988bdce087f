/* Scaled dot-product attention. */
#include "ops/attention.h"
#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"

#include <math.h>

#include "hp/autograd.h"
#include "kernels/family.h"
#include "ops/random.h"
#include "runtime/sized.h"

enum { GIVEN_OUT = MASK + 1, GIVEN_MOMENTS, GIVEN_GRAD }; /* the fused backward's further inputs */
enum { MOMENTS = 1 };                                     /* the second output */
enum { ELEMENTS_PER_SCORE = 4 };                          /* for judging how much work a head is */

static bool check_shapes(hp_ctx *c, const shape *q, const shape *k, const shape *v) {
    bool fit = q->rank == DIMENSIONS && k->rank == DIMENSIONS && v->rank == DIMENSIONS &&
               q->sizes[BATCH] == k->sizes[BATCH] && q->sizes[COLUMN] == k->sizes[COLUMN] &&
               k->sizes[HEAD] > 0 && q->sizes[HEAD] % k->sizes[HEAD] == 0;
    for (int dimension = 0; dimension < COLUMN; dimension++)
        fit = fit && k->sizes[dimension] == v->sizes[dimension];
    return fit || REJECT(c,
                         "queries %s, keys %s and values %s do not fit; each is [batch, heads, "
                         "length, width], and the key heads divide the query heads",
                         shape_describe(q).text, shape_describe(k).text, shape_describe(v).text);
}

static bool check_mask(hp_ctx *c, const op_call *call) {
    const tensor *mask = call->inputs[MASK];
    if (!mask)
        return true;
    shape scores = call->inputs[QUERIES]->shape;
    scores.sizes[COLUMN] = call->inputs[KEYS]->shape.sizes[ROW];
    if (!shape_covers(&scores, &mask->shape))
        return REJECT(c, "the mask %s does not broadcast to the scores %s",
                      shape_describe(&mask->shape).text, shape_describe(&scores).text);

    return mask->dtype == HP_BOOL || dtype_kind_of(mask->dtype) == KIND_FLOATING ||
           REJECT(c, "the mask must be bool or floating, not %s", dtype_name(mask->dtype));
}

/* Stored as [batch, length, heads, width], so that joining the heads again is a view. */
static bool add_heads_output(hp_ctx *c, op_call *call, hp_dtype dtype, const shape *of) {
    tensor *out = op_add_output(c, call, dtype, of);
    if (!out)
        return false;
    out->strides[HEAD] = of->sizes[COLUMN];
    out->strides[ROW] = of->sizes[HEAD] * of->sizes[COLUMN];
    return true;
}

static bool infer(hp_ctx *c, op_call *call) {
    shape result = call->inputs[QUERIES]->shape;
    hp_dtype dtype;
    if (!op_lowered_dtype(c, call, ~OP_INPUT(MASK), &dtype) ||
        !check_shapes(c, &result, &call->inputs[KEYS]->shape, &call->inputs[VALUES]->shape) ||
        !check_mask(c, call))
        return false;
    shape moments = result;
    result.sizes[COLUMN] = call->inputs[VALUES]->shape.sizes[COLUMN];
    moments.sizes[COLUMN] = 2;
    return add_heads_output(c, call, dtype, &result) &&
           op_add_output(c, call, dtype_widened(dtype), &moments);
}

static heads heads_of(hp_ctx *c, const tensor *t) {
    int64_t strides[COLUMN] = {0};
    for (int dimension = 0; t && dimension < COLUMN; dimension++) {
        int own = dimension + t->shape.rank - DIMENSIONS;
        if (own >= 0 && t->shape.sizes[own] > 1)
            strides[dimension] = t->strides[own];
    }
    return (heads){.data = tensor_host_data_or_null(c, t),
                   .batch_stride = strides[BATCH],
                   .head_stride = strides[HEAD],
                   .row_stride = strides[ROW]};
}

static void seen_to_float32(int64_t count, void *out, const void *const *inputs) {
    for (int64_t i = 0; i < count; i++)
        ((float *)out)[i] = ((const float *)inputs[0])[i] != 0 ? 0 : -INFINITY;
}

/* The mask as numbers to add, with a whole row of keys. */
static tensor *additive_mask(hp_ctx *c, tensor *mask, hp_dtype dtype, int64_t key_count) {
    shape rows = mask->shape;
    shape_broadcast(&rows, &(shape){.rank = 1, .sizes = {key_count}});
    if (shape_equal(&rows, &mask->shape) && mask->dtype != HP_BOOL)
        return tensor_dense(c, mask, dtype);
    tensor *numbers = tensor_create(c, dtype, &rows);
    if (numbers)
        tensor_map(c, mask->dtype == HP_BOOL ? seen_to_float32 : NULL, HP_FLOAT32, numbers, &mask,
                   1);
    return numbers;
}

double attention_scale(const attention_attributes *a, const shape *queries) {
    return a->scale != 0 ? a->scale : 1 / sqrt((double)max_i64(queries->sizes[COLUMN], 1));
}

/* Fills in what both directions share, and runs the task. */
static bool run(hp_ctx *c, const op_call *call, pool_task *task, attention_arguments *arguments) {
    const attention_attributes *a = call->attributes;
    const tensor *queries = call->inputs[QUERIES];
    const shape *values = &call->inputs[VALUES]->shape;
    tensor *mask = call->inputs[MASK]
                       ? additive_mask(c, call->inputs[MASK], queries->dtype, values->sizes[ROW])
                       : NULL;
    arguments->queries = heads_of(c, queries);
    arguments->keys = heads_of(c, call->inputs[KEYS]);
    arguments->values = heads_of(c, call->inputs[VALUES]);
    arguments->mask = heads_of(c, mask);
    arguments->head_count = queries->shape.sizes[HEAD];
    arguments->key_head_count = values->sizes[HEAD];
    arguments->query_count = queries->shape.sizes[ROW];
    arguments->key_count = values->sizes[ROW];
    arguments->width = queries->shape.sizes[COLUMN];
    arguments->value_width = values->sizes[COLUMN];
    arguments->scale = attention_scale(a, &queries->shape);
    arguments->causal = a->causal;
    arguments->dropout = a->dropout;
    const stripe *place = call->place ? call->place->stripes : NULL;
    arguments->all_head_count = place ? place[HEAD].block_length : arguments->head_count;
    arguments->first_head =
        place ? place[BATCH].start * arguments->all_head_count + place[HEAD].start : 0;
    pool_work work = {
        .task = task,
        .arguments = arguments,
        .count = values->sizes[BATCH] * values->sizes[HEAD],
        .grain = pool_grain_for(arguments->query_count * arguments->key_count * ELEMENTS_PER_SCORE),
        .scratch_bytes = (size_t)attention_scratch_elements(arguments) * sizeof(float)};
    bool done = ctx_ok(c) && pool_run(c, &work);
    object_release(c, mask);
    return done;
}

static bool kernel(hp_ctx *c, const op_call *call) {
    attention_arguments arguments = {.out = heads_of(c, call->outputs[0]),
                                     .moments = tensor_host_data(c, call->outputs[MOMENTS])};
    return run(c, call, kernels_for(c, call->outputs[0]->dtype)->attention, &arguments);
}

static bool fused_infer(hp_ctx *c, op_call *call) {
    for (int i = QUERIES; i <= VALUES; i++)
        if (!add_heads_output(c, call, call->inputs[i]->dtype, &call->inputs[i]->shape))
            return false;
    return true;
}

static bool fused_kernel(hp_ctx *c, const op_call *call) {
    attention_arguments arguments = {
        .out = heads_of(c, call->inputs[GIVEN_OUT]),
        .moments = tensor_host_data(c, call->inputs[GIVEN_MOMENTS]),
        .grad = heads_of(c, call->inputs[GIVEN_GRAD]),
        .query_grad = heads_of(c, call->outputs[QUERIES]),
        .key_grad = heads_of(c, call->outputs[KEYS]),
        .value_grad = heads_of(c, call->outputs[VALUES]),
    };
    return run(c, call, kernels_for(c, call->outputs[0]->dtype)->attention_backward, &arguments);
}

/* Dropout goes by a head's place in the whole, and so needs it to be in one piece. */
static void shard(rule *r) {
    const tensor *mask = r->call->inputs[MASK];
    for (int dimension = BATCH; dimension <= HEAD; dimension++) {
        int label = rule_label_all(r, dimension, OP_INPUT(MASK));
        int own = mask ? dimension + mask->shape.rank - DIMENSIONS : -1;
        if (own >= 0 && mask->shape.sizes[own] == r->call->inputs[QUERIES]->shape.sizes[dimension])
            rule_bind(r, label, MASK, own);
        r->need_order |= 1U << label;
        r->need_elements |= (label_set)(dimension == HEAD) << label;
    }
}

OP_DEFINE_UNLISTED(attention_backward, sizeof(attention_attributes), .shard = shard,
                   .optional = OP_INPUT(MASK), .infer = fused_infer, .kernel = fused_kernel,
                   .rows = ~(OP_INPUT(MASK) | OP_INPUT(GIVEN_MOMENTS)),
                   .dense = OP_INPUT(GIVEN_MOMENTS));

static void backward(hp_ctx *c, op_gradients *g) {
    const hp_tensor *in = g->inputs;
    op_run(c, &attention_backward_op, g->attributes,
           HP_TENSORS(in[QUERIES], in[KEYS], in[VALUES], in[MASK], g->outputs[0],
                      g->outputs[MOMENTS], g->grads[0]),
           g->results, VALUES + 1);
}

/* Two products, of which a causal mask spares half. */
static int64_t work(const op_call *call) {
    const attention_attributes *a = call->attributes;
    return (a->causal ? 2 : 4) * call->inputs[KEYS]->shape.sizes[ROW];
}

#define SAVED                                                                                \
    (OP_INPUT(QUERIES) | OP_INPUT(KEYS) | OP_INPUT(VALUES) | OP_INPUT(MASK) | OP_OUTPUT(0) | \
     OP_OUTPUT(MOMENTS))

OP_DEFINE(attention, sizeof(attention_attributes), .shard = shard, .optional = OP_INPUT(MASK),
          .infer = infer, .kernel = kernel, .rows = ~OP_INPUT(MASK), .is_costly = true,
          .work = work, .backward = backward, .unfused = attention_unfused,
          .saves = {SAVED, SAVED, SAVED}, .constant = OP_OUTPUT(MOMENTS),
          OP_SAMPLES({"1x2x29x5 1x2x29x5 1x2x29x5 -", "sdpa(a, b, c, is_causal=True)",
                      &(attention_attributes){.causal = true}},
                     {"2x4x3x4 2x2x7x4 2x2x7x3 -", "sdpa(a, b, c, scale=0.3, enable_gqa=True)",
                      &(attention_attributes){.causal = false, .scale = 0.3}},
                     {"1x1x7x2 1x1x4x2 1x1x4x2 -", "sdpa(a, b, c, is_causal=True)",
                      &(attention_attributes){.causal = true}},
                     {"2x2x5x4 2x2x3x4 2x2x3x4 bool:2x1x5x3", "sdpa(a, b, c, d)",
                      &(attention_attributes){0}},
                     {"1x2x3x4 1x2x6x4 1x2x6x4 fixed:1x6", "sdpa(a, b, c, d)",
                      &(attention_attributes){0}},
                     {"0x1x3x2 0x1x3x2 0x1x3x2 -", "sdpa(a, b, c)", &(attention_attributes){0}},
                     {"1x2x27x3 1x1x27x3 1x1x27x3 -", NULL,
                      &(attention_attributes){
                          .causal = true,
                          .scale = 0,
                          .dropout = {.key = 9, .threshold = 1U << 30, .scale = 4.0 / 3}}}));

/* The fused kernel has no gradient for the mask. It still checks the inputs. */
static hp_tensor learned_mask_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    bool was_recording = hp_ctx_set_grad_enabled(c, false);
    hp_dtype dtype = hp_tensor_dtype(c, op_apply(c, &attention_op, attributes, inputs, MASK + 1));
    hp_ctx_set_grad_enabled(c, was_recording);
    hp_tensor widened[MASK + 1];
    for (int i = 0; i <= MASK; i++)
        widened[i] = hp_cast(c, inputs[i], dtype_widened(dtype));
    c->mode.autocast_enabled = false; /* the scores stay wide, as in the fused kernel */
    return hp_cast(c, attention_unfused(c, attributes, widened), dtype);
}

OP_DEFINE(attention_with_learned_mask, .compose = learned_mask_formula,
          OP_SAMPLES({"2x2x3x4 2x1x5x4 2x1x5x2 2x3x5", "sdpa(a, b, c, d, enable_gqa=True)",
                      &(attention_attributes){0}}));

hp_tensor hp_attention(hp_ctx *c, hp_tensor queries, hp_tensor keys, hp_tensor values,
                       const hp_attention_options *given) {
    hp_attention_options options;
    attention_attributes attributes = {0};
    if (!op_begin(c, "attention", queries) ||
        !SIZED_READ(c, &options, given, "hp_attention_options") ||
        !random_draw_mask(c, options.dropout, &attributes.dropout))
        return op_abandon(c);
    attributes.causal = options.causal != 0;
    attributes.scale = options.scale;
    bool mask_learns =
        options.mask && c->mode.grad_enabled && hp_tensor_requires_grad(c, options.mask);
    return op_apply(c, mask_learns ? &attention_with_learned_mask_op : &attention_op, &attributes,
                    HP_TENSORS(queries, keys, values, options.mask));
}
