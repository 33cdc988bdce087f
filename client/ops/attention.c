/* Scaled dot-product attention: the fused op, and its definition in other ops. */
#include <inttypes.h>
#include <math.h>

#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"
#include "hp/autograd.h"
#include "kernels/math/elementwise.h"
#include "kernels/nn/attention.h"
#include "ops/indices.h"
#include "ops/random.h"
#include "ops/softcap.h"
#include "runtime/sized.h"
#include "tensor/transfer.h"

enum { QUERIES, KEYS, VALUES, MASK, POSITIONS };
enum {
    GIVEN_OUT = POSITIONS + 1,
    GIVEN_STATS,
    GIVEN_GRAD
};                  /* the fused backward's further inputs */
enum { STATS = 1 }; /* the second output: each query's softmax statistics */
enum { BATCH, HEAD, ROW, COLUMN, DIMENSIONS };

/* The optional inputs, which say what a query sees. */
#define MASKS (OP_INPUT(MASK) | OP_INPUT(POSITIONS))

typedef struct attention_attributes {
    bool causal;
    int64_t query_offset;
    int64_t window; /* 0 means all keys */
    double softcap; /* 0 means none */
    double scale;   /* 0 means 1 / sqrt(head_dim) */
    dropout_mask dropout;
} attention_attributes;

static double attention_scale(const attention_attributes *a, const shape *queries) {
    return a->scale != 0 ? a->scale : 1 / sqrt((double)max_i64(queries->sizes[COLUMN], 1));
}

/* ---- Unfused, for higher derivatives and for masks that need a gradient ---- */

/* Gives each query head its group's keys or values. */
static hp_tensor repeat_heads(hp_ctx *c, hp_tensor x, int64_t head_count) {
    shape of = op_spec_of(c, x).shape;
    int64_t group = head_count / max_i64(of.sizes[HEAD], 1);
    hp_tensor repeated = hp_expand(c, hp_unsqueeze(c, x, ROW), HP_INTS(-1, -1, group, -1, -1));
    return hp_flatten(c, repeated, HEAD, ROW);
}

static hp_tensor mask_scores(hp_ctx *c, hp_tensor scores, hp_tensor is_seen) {
    return hp_where(c, is_seen, scores, hp_number(c, -INFINITY));
}

/* A softmax that gives zeros for a query that sees no key. */
static hp_tensor safe_softmax(hp_ctx *c, hp_tensor scores) {
    hp_tensor zero = hp_integer(c, 0);
    hp_tensor sees_nothing =
        hp_eq(c, hp_sum(c, hp_ne(c, scores, hp_number(c, -INFINITY)), HP_INTS(-1), true), zero);
    return hp_where(c, sees_nothing, zero,
                    hp_softmax(c, hp_where(c, sees_nothing, zero, scores), -1));
}

/* The definition, with every score stored. The inputs must have been checked and widened. */
static hp_tensor unfused(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const attention_attributes *a = attributes;
    shape queries = op_spec_of(c, inputs[QUERIES]).shape;
    hp_tensor keys = repeat_heads(c, inputs[KEYS], queries.sizes[HEAD]);
    hp_tensor values = repeat_heads(c, inputs[VALUES], queries.sizes[HEAD]);
    hp_tensor scores = hp_matmul(c, inputs[QUERIES], hp_transpose(c, keys, ROW, COLUMN));
    scores = hp_mul(c, scores, hp_number(c, attention_scale(a, &queries)));
    scores = softcap_apply(c, scores, a->softcap);
    if (inputs[MASK])
        scores = hp_tensor_dtype(c, inputs[MASK]) == HP_BOOL ? mask_scores(c, scores, inputs[MASK])
                                                             : hp_add(c, scores, inputs[MASK]);
    if (inputs[POSITIONS]) {
        hp_tensor documents = hp_cumsum(c, hp_eq(c, inputs[POSITIONS], hp_integer(c, 0)), 0);
        scores = mask_scores(c, scores, hp_eq(c, hp_unsqueeze(c, documents, 1), documents));
    }
    if (a->causal) {
        hp_tensor rows =
            hp_unsqueeze(c, hp_arange(c, a->query_offset, a->query_offset + queries.sizes[ROW]), 1);
        hp_tensor distances = hp_sub(c, rows, hp_arange(c, 0, hp_tensor_size(c, keys, ROW)));
        scores = mask_scores(c, scores, hp_ge(c, distances, hp_integer(c, 0)));
        if (a->window > 0)
            scores = mask_scores(c, scores, hp_lt(c, distances, hp_integer(c, a->window)));
    }
    hp_tensor weights = random_apply_mask(c, safe_softmax(c, scores), &a->dropout);
    return hp_matmul(c, weights, values);
}

/* ---- Fused ---- */

static bool check_shapes(hp_ctx *c, const shape *q, const shape *k, const shape *v) {
    bool fit = q->rank == DIMENSIONS && k->rank == DIMENSIONS && v->rank == DIMENSIONS &&
               q->sizes[BATCH] == k->sizes[BATCH] && q->sizes[COLUMN] == k->sizes[COLUMN] &&
               k->sizes[HEAD] > 0 && q->sizes[HEAD] % k->sizes[HEAD] == 0;
    for (int dimension = 0; dimension < COLUMN; dimension++)
        fit = fit && k->sizes[dimension] == v->sizes[dimension];
    return fit || REJECT(c,
                         "queries %s, keys %s and values %s do not fit; each is [batch, heads, "
                         "length, head_dim], and the KV heads divide the query heads",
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

static bool check_positions(hp_ctx *c, const op_call *call) {
    const attention_attributes *a = call->attributes;
    const tensor *positions = call->inputs[POSITIONS];
    if (!positions)
        return true;
    int64_t queries = call->inputs[QUERIES]->shape.sizes[ROW];
    int64_t keys = call->inputs[KEYS]->shape.sizes[ROW];
    if (!shape_equal(&positions->shape, &(shape){.rank = 1, .sizes = {queries}}) || keys != queries)
        return REJECT(c,
                      "the positions %s do not fit %" PRId64 " queries and %" PRId64
                      " keys; there is one of each for every token",
                      shape_describe(&positions->shape).text, queries, keys);
    return indices_check_dtype(c, positions, "position") &&
           (a->query_offset == 0 || REJECT(c, "packed documents cannot have a query offset"));
}

/* Adds an output that is stored as [batch, length, heads, head_dim], so that joining the heads
 * again is a view. */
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
    if (!op_lowered_dtype(c, call, ~MASKS, &dtype) ||
        !check_shapes(c, &result, &call->inputs[KEYS]->shape, &call->inputs[VALUES]->shape) ||
        !check_mask(c, call) || !check_positions(c, call))
        return false;
    shape stats = result;
    result.sizes[COLUMN] = call->inputs[VALUES]->shape.sizes[COLUMN];
    stats.sizes[COLUMN] = 2;
    return add_heads_output(c, call, dtype, &result) &&
           op_add_output(c, call, dtype_widened(dtype), &stats);
}

static bool runs_on_gpu(const op_call *call) {
    for (int i = QUERIES; i <= VALUES; i++)
        for (int dimension = 0; dimension < DIMENSIONS; dimension++)
            if (call->inputs[i]->shape.sizes[dimension] > ATTENTION_GPU_MAX_SIZE)
                return false;
    return op_gpu_has_dtypes(call);
}

static head_array head_array_of(const tensor *t) {
    int64_t strides[COLUMN] = {0};
    for (int dimension = 0; t && dimension < COLUMN; dimension++) {
        int own = dimension + t->shape.rank - DIMENSIONS;
        if (own >= 0 && t->shape.sizes[own] > 1)
            strides[dimension] = t->strides[own];
    }
    return (head_array){.data = tensor_data_or_null(t),
                        .batch_stride = strides[BATCH],
                        .head_stride = strides[HEAD],
                        .row_stride = strides[ROW]};
}

/* The mask as numbers to add to the scores, broadcast to a whole row of keys. */
static tensor *additive_mask(hp_ctx *c, tensor *mask, hp_dtype dtype, int64_t key_count) {
    shape rows = mask->shape;
    shape_broadcast(&rows, &(shape){.rank = 1, .sizes = {key_count}});
    if (shape_equal(&rows, &mask->shape) && mask->dtype != HP_BOOL)
        return tensor_dense(c, mask, dtype);
    tensor *numbers = tensor_create_on(c, dtype, &rows, tensor_device(mask));
    if (numbers)
        tensor_map(c, mask->dtype == HP_BOOL ? &additive_mask_loops : NULL, HP_FLOAT32, numbers,
                   &mask, 1);
    return numbers;
}

/* Fills in what forward and backward share. The caller releases *mask, which may be NULL. */
static bool describe(hp_ctx *c, const op_call *call, attention_arguments *out, tensor **mask) {
    const attention_attributes *a = call->attributes;
    const tensor *queries = call->inputs[QUERIES];
    const tensor *positions = call->inputs[POSITIONS];
    const shape *values = &call->inputs[VALUES]->shape;
    const stripe *place = call->place ? call->place->stripes : NULL;
    int64_t all_head_count = place ? place[HEAD].block_length : queries->shape.sizes[HEAD];
    *mask = call->inputs[MASK]
                ? additive_mask(c, call->inputs[MASK], queries->dtype, values->sizes[ROW])
                : NULL;
    *out = (attention_arguments){
        .queries = head_array_of(queries),
        .keys = head_array_of(call->inputs[KEYS]),
        .values = head_array_of(call->inputs[VALUES]),
        .mask = head_array_of(*mask),
        .batch = values->sizes[BATCH],
        .head_count = queries->shape.sizes[HEAD],
        .kv_head_count = values->sizes[HEAD],
        .query_count = queries->shape.sizes[ROW],
        .key_count = values->sizes[ROW],
        .head_dim = queries->shape.sizes[COLUMN],
        .value_dim = values->sizes[COLUMN],
        .scale = attention_scale(a, &queries->shape),
        .softcap = a->softcap,
        .causal = a->causal,
        .query_offset = a->query_offset,
        .window = min_i64(a->window, a->query_offset + queries->shape.sizes[ROW]),
        .positions = positions ? tensor_host_values(c, positions) : NULL,
        .dropout = a->dropout,
        .all_head_count = all_head_count,
        .all_query_count = queries->shape.sizes[ROW],
        .all_key_count = values->sizes[ROW],
        .first_head = place ? place[BATCH].start * all_head_count + place[HEAD].start : 0,
    };
    return ctx_ok(c);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    attention_arguments arguments;
    tensor *mask;
    bool is_described = describe(c, call, &arguments, &mask);
    arguments.out = head_array_of(call->outputs[0]);
    arguments.stats = head_array_of(call->outputs[STATS]);
    bool is_done = is_described && kernel_attention(c, call->outputs[0]->dtype, &arguments);
    object_release(c, mask);
    return is_done;
}

static bool backward_infer(hp_ctx *c, op_call *call) {
    for (int i = QUERIES; i <= VALUES; i++)
        if (!add_heads_output(c, call, call->inputs[i]->dtype, &call->inputs[i]->shape))
            return false;
    return true;
}

static bool backward_kernel(hp_ctx *c, const op_call *call) {
    attention_arguments arguments;
    tensor *mask;
    bool is_described = describe(c, call, &arguments, &mask);
    arguments.out = head_array_of(call->inputs[GIVEN_OUT]);
    arguments.stats = head_array_of(call->inputs[GIVEN_STATS]);
    arguments.grad = head_array_of(call->inputs[GIVEN_GRAD]);
    arguments.query_grad = head_array_of(call->outputs[QUERIES]);
    arguments.key_grad = head_array_of(call->outputs[KEYS]);
    arguments.value_grad = head_array_of(call->outputs[VALUES]);
    bool is_done =
        is_described && kernel_attention_backward(c, call->outputs[0]->dtype, &arguments);
    object_release(c, mask);
    return is_done;
}

/* Attention shards by batch and by heads. Dropout goes by a head's place in the whole, so a shard
 * must be one contiguous range. */
static void shard(rule *r) {
    const tensor *mask = r->call->inputs[MASK];
    for (int dimension = BATCH; dimension <= HEAD; dimension++) {
        int label = rule_label_all(r, dimension, MASKS);
        int own = mask ? dimension + mask->shape.rank - DIMENSIONS : -1;
        if (own >= 0 && mask->shape.sizes[own] == r->call->inputs[QUERIES]->shape.sizes[dimension])
            rule_bind(r, label, MASK, own);
        r->need_order |= 1U << label;
        r->need_elements |= (label_set)(dimension == HEAD) << label;
    }
}

OP_DEFINE_UNLISTED(attention_backward, sizeof(attention_attributes), .shard = shard,
                   .optional = MASKS, .infer = backward_infer, .kernel = backward_kernel,
                   .runs_on_gpu = runs_on_gpu, .rows = ~OP_INPUT(MASK));

/* The elements that a token has in the queries, keys or values. */
static int64_t token_width(const tensor *t) {
    return t->shape.sizes[HEAD] * t->shape.sizes[COLUMN];
}

/* Stores each token's three gradients side by side. */
static bool joined_backward_infer(hp_ctx *c, op_call *call) {
    if (!backward_infer(c, call))
        return false;
    int64_t width = 0;
    for (int i = QUERIES; i <= VALUES; i++) {
        call->outputs[i]->offset = width;
        width += token_width(call->outputs[i]);
    }
    for (int i = QUERIES; i <= VALUES; i++) {
        call->outputs[i]->strides[ROW] = width;
        call->outputs[i]->strides[BATCH] = width * call->outputs[i]->shape.sizes[ROW];
    }
    return true;
}

OP_DEFINE_UNLISTED(joined_attention_backward, sizeof(attention_attributes), .optional = MASKS,
                   .infer = joined_backward_infer, .kernel = backward_kernel,
                   .runs_on_gpu = runs_on_gpu, .rows = ~OP_INPUT(MASK), .joins_outputs = true);

/* Whether the queries, keys and values look like the split of one projection, as in GPT-2. If their
 * gradients lie as they do, the split's backward needs no copy. */
static bool are_one_projection(hp_ctx *c, const op_gradients *g) {
    const tensor *queries = tensor_of(c, g->inputs[QUERIES]);
    int64_t width = 0;
    for (int i = QUERIES; i <= VALUES; i++) {
        const tensor *part = tensor_of(c, g->inputs[i]);
        if (!queries || !part || part->layout || part->dtype != queries->dtype ||
            part->shape.sizes[ROW] != queries->shape.sizes[ROW] ||
            part->offset != queries->offset + width)
            return false;
        width += token_width(part);
    }
    return tensor_count(queries) > 0 && queries->strides[ROW] == width;
}

static void backward(hp_ctx *c, op_gradients *g) {
    const hp_tensor *in = g->inputs;
    op_run(c, are_one_projection(c, g) ? &joined_attention_backward_op : &attention_backward_op,
           g->attributes,
           HP_TENSORS(in[QUERIES], in[KEYS], in[VALUES], in[MASK], in[POSITIONS], g->outputs[0],
                      g->outputs[STATS], g->grads[0]),
           g->results, VALUES + 1);
}

/* The FLOPs for an element of the result: two matmuls, of which a causal mask spares half, and a
 * window all that lies outside it. */
static int64_t work(const op_call *call) {
    const attention_attributes *a = call->attributes;
    int64_t keys = call->inputs[KEYS]->shape.sizes[ROW];
    if (a->window > 0 && a->window < keys / 2)
        return 4 * a->window;
    return (a->causal ? 2 : 4) * keys;
}

#define SAVED                                                                       \
    (OP_INPUT(QUERIES) | OP_INPUT(KEYS) | OP_INPUT(VALUES) | MASKS | OP_OUTPUT(0) | \
     OP_OUTPUT(STATS))

/* The samples' mask in PyTorch for the documents of the positions `e`. */
#define SAME_DOCUMENT "((e == 0).cumsum(0)[:, None] == (e == 0).cumsum(0))"

OP_DEFINE(
    attention, sizeof(attention_attributes), .shard = shard, .optional = MASKS, .infer = infer,
    .kernel = kernel, .runs_on_gpu = runs_on_gpu, .rows = ~OP_INPUT(MASK), .is_costly = true,
    .work = work, .backward = backward, .unfused = unfused, .saves = {SAVED, SAVED, SAVED},
    .constant = OP_OUTPUT(STATS),
    OP_SAMPLES(
        {"1x2x29x5 1x2x29x5 1x2x29x5 - -", "sdpa(a, b, c, is_causal=True)",
         &(attention_attributes){.causal = true}},
        {"2x4x3x4 2x2x7x4 2x2x7x3 - -", "sdpa(a, b, c, scale=0.3, enable_gqa=True)",
         &(attention_attributes){.scale = 0.3}},
        {"1x1x7x2 1x1x4x2 1x1x4x2 - -", "sdpa(a, b, c, is_causal=True)",
         &(attention_attributes){.causal = true}},
        {"2x2x5x4 2x2x3x4 2x2x3x4 bool:2x1x5x3 -", "sdpa(a, b, c, d)", &(attention_attributes){0}},
        {"1x2x3x4 1x2x6x4 1x2x6x4 fixed:1x6 -", "sdpa(a, b, c, d)", &(attention_attributes){0}},
        {"1x2x5x3 1x1x45x3 1x1x45x3 - -",
         "sdpa(a, b, c, torch.ones(5, 45).tril(40) > 0, enable_gqa=True)",
         &(attention_attributes){.causal = true, .query_offset = 40}},
        {"2x6x1x3 2x2x9x3 2x2x9x2 - -", "sdpa(a, b, c, enable_gqa=True)",
         &(attention_attributes){.causal = true, .query_offset = 8}},
        {"1x2x75x2 1x1x75x2 1x1x75x2 - int25:75",
         "sdpa(a, b, c, " SAME_DOCUMENT ".tril(), enable_gqa=True)",
         &(attention_attributes){.causal = true}},
        {"2x2x9x2 2x2x9x2 2x2x9x2 fixed:9x9 int3:9",
         "sdpa(a, b, c, d.where(" SAME_DOCUMENT ", -torch.inf))", &(attention_attributes){0}},
        {"1x2x12x2 1x2x12x2 1x2x12x2 - int4:12", NULL,
         &(attention_attributes){.causal = true,
                                 .dropout = {.key = 5, .threshold = 1U << 30, .scale = 4.0 / 3}}},
        {"0x1x3x2 0x1x3x2 0x1x3x2 - -", "sdpa(a, b, c)", &(attention_attributes){0}},
        {"1x2x27x3 1x1x27x3 1x1x27x3 - -", NULL,
         &(attention_attributes){.causal = true,
                                 .dropout = {.key = 9, .threshold = 1U << 30, .scale = 4.0 / 3}}},
        {"1x2x70x2 1x1x70x2 1x1x70x2 - -",
         "sdpa(a, b, c, torch.ones(70, 70).tril().triu(-4) > 0, enable_gqa=True)",
         &(attention_attributes){.causal = true, .window = 5}},
        {"1x4x1x3 1x2x70x3 1x2x70x3 - -", "sdpa(a, b[:, :, 59:], c[:, :, 59:], enable_gqa=True)",
         &(attention_attributes){.causal = true, .query_offset = 69, .window = 11}},
        {"1x2x5x3 1x2x7x3 1x2x7x2 fixed:5x7 -",
         "(1.5 * (a @ b.mT * 0.7 / 1.5).tanh() + d).softmax(-1) @ c",
         &(attention_attributes){.scale = 0.7, .softcap = 1.5}},
        {"1x2x19x4 1x1x19x4 1x1x19x4 - int8:19",
         "(2 * (a @ b.mT / 4).tanh()).where(" SAME_DOCUMENT
         ".tril().triu(-2), -torch.inf).softmax(-1) @ c",
         &(attention_attributes){.causal = true, .window = 3, .softcap = 2}}));

/* For a mask that needs a gradient, which the fused kernel cannot give. The fused op is still run,
 * to check the inputs. */
static hp_tensor learned_mask_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    bool was_recording = hp_ctx_set_grad_enabled(c, false);
    hp_dtype dtype =
        hp_tensor_dtype(c, op_apply(c, &attention_op, attributes, inputs, POSITIONS + 1));
    hp_ctx_set_grad_enabled(c, was_recording);
    hp_tensor widened[] = {[POSITIONS] = inputs[POSITIONS]};
    for (int i = 0; i <= MASK; i++)
        widened[i] = hp_cast(c, inputs[i], dtype_widened(dtype));
    c->mode.autocast_enabled = false; /* the scores stay wide, as in the fused kernel */
    return hp_cast(c, unfused(c, attributes, widened), dtype);
}

OP_DEFINE(attention_with_learned_mask, .optional = OP_INPUT(POSITIONS),
          .compose = learned_mask_formula,
          OP_SAMPLES({"2x2x3x4 2x1x5x4 2x1x5x2 2x3x5 -", "sdpa(a, b, c, d, enable_gqa=True)",
                      &(attention_attributes){0}}));

static bool check_options(hp_ctx *c, const hp_attention_options *options) {
    if (options->query_offset < 0 || options->query_offset > INT32_MAX)
        return REJECT(c, "the query offset cannot be %" PRId64, options->query_offset);
    if (options->window < 0)
        return REJECT(c, "the window is %" PRId64 "; give a number of keys, or 0 for all",
                      options->window);
    if (options->window > 0 && !options->causal)
        return REJECT(c,
                      "a window of %" PRId64 " keys needs `causal`; for another band, give a mask",
                      options->window);
    return softcap_check(c, options->softcap);
}

hp_tensor hp_attention(hp_ctx *c, hp_tensor queries, hp_tensor keys, hp_tensor values,
                       const hp_attention_options *given) {
    hp_attention_options options;
    attention_attributes attributes = {0};
    if (!op_begin(c, "attention", queries) ||
        !SIZED_READ(c, &options, given, "hp_attention_options") || !check_options(c, &options) ||
        !random_draw_mask(c, options.dropout, &attributes.dropout))
        return op_abandon(c);
    attributes.causal = options.causal != 0;
    attributes.query_offset = options.query_offset;
    attributes.window = options.window;
    attributes.softcap = options.softcap;
    attributes.scale = options.scale;
    bool mask_learns =
        options.mask && c->mode.grad_enabled && hp_tensor_requires_grad(c, options.mask);
    return op_apply(c, mask_learns ? &attention_with_learned_mask_op : &attention_op, &attributes,
                    HP_TENSORS(queries, keys, values, options.mask, options.positions));
}
