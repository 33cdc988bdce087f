/* split and cat, each the other's backward. More parts than one op can have are handled in
 * groups. */
#include <inttypes.h>
#include <string.h>

#include "autograd/builtin/full.h"
#include "autograd/builtin/reduction.h"
#include "autograd/sharding/rule.h"

typedef struct split_attributes {
    int dimension;
    int count;
    int64_t sizes[OP_MAX_OPERANDS];
} split_attributes;

static bool split_infer(hp_ctx *c, op_call *call) {
    const split_attributes *a = call->attributes;
    int64_t start = 0;
    for (int i = 0; i < a->count; i++) {
        tensor *part = op_add_view(c, call);
        if (!part)
            return false;
        part->shape.sizes[a->dimension] = a->sizes[i];
        if (tensor_count(part) > 0)
            part->offset += start * part->strides[a->dimension];
        start += a->sizes[i];
    }
    return true;
}

/* Whether `next` lies where a view like `whole` would go on along a dimension. */
static bool continues(const tensor *whole, const tensor *next, int along) {
    return next->storage == whole->storage && next->dtype == whole->dtype && !next->layout &&
           next->offset == whole->offset + whole->shape.sizes[along] * whole->strides[along] &&
           memcmp(next->strides, whole->strides,
                  (size_t)whole->shape.rank * sizeof *whole->strides) == 0;
}

/* The parts' gradients as one view, if they lie side by side, as attention leaves those of one
 * projection; or else NULL. The view has no history, and a recomputed block's trace would miss it.
 */
static hp_tensor join_in_place(hp_ctx *c, const op_gradients *g, int along) {
    const tensor *first = tensor_of(c, g->grads[0]);
    if (!first || first->layout || c->mode.grad_enabled || c->mode.region)
        return NULL;
    tensor whole = *first;
    for (int i = 1; i < g->output_count; i++) {
        const tensor *next = tensor_of(c, g->grads[i]);
        if (!next || !continues(&whole, next, along))
            return NULL;
        whole.shape.sizes[along] += next->shape.sizes[along];
    }
    return scope_adopt(c, tensor_alias(c, &whole));
}

static void split_backward(hp_ctx *c, op_gradients *g) {
    int along = ((const split_attributes *)g->attributes)->dimension;
    for (int i = 0; i < g->output_count; i++)
        if (!g->grads[i])
            g->grads[i] =
                builtin_full(c, 0,
                             &(spec){.dtype = g->output_specs[i].dtype,
                                     .shape = g->output_specs[i].shape,
                                     .layout = layout_of_gradient(c, g->output_specs[i].layout)});
    g->results[0] = join_in_place(c, g, along);
    if (!g->results[0])
        g->results[0] = hp_cat(c, g->grads, g->output_count, along);
}

/* The sharding rule of split and cat. Equal parts can also be sharded along the dimension that is
 * split, if the whole is a strided shard. */
static void label_parts(rule *r, int along, int whole) {
    int count = rule_operand_count(r) - 1;
    rule_label_all_but(r, 1U << along, 0);
    for (int operand = 0; operand <= count; operand++)
        if (operand != whole && rule_operand(r, operand)->shape.sizes[along] * count !=
                                    rule_operand(r, whole)->shape.sizes[along])
            return;
    int label = rule_add_label(r);
    for (int operand = 0; operand <= count; operand++)
        rule_bind_blocks(r, label, operand, along, operand == whole ? count : 1);
}

static void split_shard(rule *r) {
    label_parts(r, ((const split_attributes *)r->call->attributes)->dimension, 0);
}

static void split_localize(void *attributes, const shape *outputs) {
    split_attributes *a = attributes;
    for (int i = 0; i < a->count; i++)
        a->sizes[i] = outputs[i].sizes[a->dimension];
}

OP_DEFINE(split, sizeof(split_attributes), .shard = split_shard, .localize = split_localize,
          .linear = {OP_INPUT(0)}, .infer = split_infer, .backward = split_backward,
          OP_SAMPLES({"2x6", "a.split([1, 0, 5], 1)",
                      &(split_attributes){.dimension = 1, .count = 3, .sizes = {1, 0, 5}}},
                     {"4x3", "a.split(2)",
                      &(split_attributes){.dimension = 0, .count = 2, .sizes = {2, 2}}}));

static bool cat_infer(hp_ctx *c, op_call *call) {
    int along = *(const int *)call->attributes;
    shape result = call->inputs[0]->shape;
    hp_dtype dtype = call->inputs[0]->dtype;
    for (int i = 1; i < call->input_count; i++) {
        shape next = call->inputs[i]->shape;
        int64_t size = next.sizes[along];
        next.sizes[along] = result.sizes[along];
        if (!shape_equal(&next, &result) ||
            __builtin_add_overflow(size, result.sizes[along], &result.sizes[along]))
            return REJECT(c, "%s and %s cannot be joined along dimension %d",
                          shape_describe(&call->inputs[0]->shape).text,
                          shape_describe(&call->inputs[i]->shape).text, along);
        dtype = dtype_promote(dtype, call->inputs[i]->dtype);
    }
    for (int i = 0; i < call->input_count; i++)
        if (dtype == HP_COMPLEX64 && call->inputs[i]->dtype == HP_FLOAT64)
            return REJECT(c, NO_COMPLEX128);
    return op_add_output(c, call, dtype, &result);
}

static bool cat_kernel(hp_ctx *c, const op_call *call) {
    int along = *(const int *)call->attributes;
    tensor place = *call->outputs[0];
    for (int i = 0; i < call->input_count && tensor_count(call->outputs[0]) > 0; i++) {
        place.shape = call->inputs[i]->shape;
        tensor_copy(c, &place, call->inputs[i]);
        place.offset += place.shape.sizes[along] * place.strides[along];
    }
    return true;
}

static void cat_backward(hp_ctx *c, op_gradients *g) {
    int along = *(const int *)g->attributes;
    int64_t sizes[OP_MAX_OPERANDS];
    for (int i = 0; i < g->input_count; i++)
        sizes[i] = g->input_specs[i].shape.sizes[along];
    hp_split(c, g->grads[0], along, sizes, g->results, g->input_count);
}

static void cat_shard(rule *r) {
    label_parts(r, *(const int *)r->call->attributes, RULE_OUTPUT(r->call, 0));
}

OP_DEFINE(cat, sizeof(int), .shard = cat_shard, .linear = {OP_ALL}, .infer = cat_infer,
          .kernel = cat_kernel, .runs_on_gpu = op_gpu_has_dtypes, .backward = cat_backward,
          OP_SAMPLES({"2x1 2x0 2x3", "torch.cat([a, b, c], 1)", &(int){1}},
                     {"1x2 int5:3x2", "torch.cat([a, b])", &(int){0}}));

static bool check_sizes(hp_ctx *c, int64_t whole, const int64_t *sizes, int64_t count) {
    if (!sizes)
        return whole % count == 0 ||
               REJECT(c, "a size of %" PRId64 " does not divide into %" PRId64 " equal parts",
                      whole, count);
    int64_t left = whole;
    for (int64_t i = 0; i < count && left >= 0; i++)
        left = sizes[i] < 0 ? -1 : left - sizes[i];
    return left == 0 || REJECT(c, "parts of sizes %s do not make up a size of %" PRId64,
                               phrase_shape(sizes, (size_t)count).text, whole);
}

/* Splits with as many ops as it takes. Each gives as many parts as an op can have, of which the
 * last is the rest. */
static void split_in_rounds(hp_ctx *c, hp_tensor x, int along, const int64_t *sizes,
                            hp_tensor *parts, int64_t count) {
    int64_t left = hp_tensor_size(c, x, along);
    int64_t equal_size = left / count;
    for (int64_t done = 0; done < count; done += OP_MAX_OPERANDS - 1) {
        split_attributes round = {.dimension = along,
                                  .count = (int)min_i64(count - done, OP_MAX_OPERANDS)};
        for (int i = 0; i + 1 < round.count; i++) {
            round.sizes[i] = sizes ? sizes[done + i] : equal_size;
            left -= round.sizes[i];
        }
        round.sizes[round.count - 1] = left;
        op_run(c, &split_op, &round, &x, 1, parts + done, round.count);
        if (done + round.count == count)
            break;
        x = parts[done + round.count - 1];
    }
}

hp_status hp_split(hp_ctx *c, hp_tensor x, int64_t dimension, const int64_t *sizes,
                   hp_tensor *parts, int64_t count) {
    if (!parts || count < 1)
        return hp_fail(c, HP_ERROR_ARGUMENT, "split: there must be room for at least one part");
    int along;
    if (reduction_read_dimension(c, "split", x, dimension, &along) &&
        check_sizes(c, hp_tensor_size(c, x, along), sizes, count))
        split_in_rounds(c, x, along, sizes, parts, count);
    for (int64_t i = 0; !ctx_ok(c) && i < count; i++)
        parts[i] = op_abandon(c);
    return hp_check(c);
}

hp_tensor hp_cat(hp_ctx *c, const hp_tensor *parts, int64_t count, int64_t dimension) {
    if (!parts || count < 1)
        hp_fail(c, HP_ERROR_ARGUMENT, "cat: there must be at least one part");
    int along;
    if (!parts || !ctx_ok(c) || !reduction_read_dimension(c, "cat", parts[0], dimension, &along))
        return op_abandon(c);
    if (count <= OP_MAX_OPERANDS)
        return op_apply(c, &cat_op, &along, parts, (int)count);
    int64_t per_group = divide_up(count, OP_MAX_OPERANDS);
    int groups = (int)divide_up(count, per_group);
    hp_tensor joined[OP_MAX_OPERANDS];
    scope opened = scope_open(c);
    for (int i = 0; i < groups; i++)
        joined[i] =
            hp_cat(c, parts + i * per_group, min_i64(per_group, count - i * per_group), along);
    return scope_close_returning(c, opened, op_apply(c, &cat_op, &along, joined, groups));
}
