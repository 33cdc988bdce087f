/* Softmax cross-entropy against class indices. The classes may be sharded, as with a
 * vocabulary-parallel head. */
#include "ops/cross_entropy.h"

#include "autograd/sharding/rule.h"
#include "kernels/buffers.h"
#include "kernels/math/search.h"
#include "ops/indices.h"
#include "ops/loss.h"
#include "tensor/dtensor/collectives.h"
#include "tensor/dtensor/redistribute.h"
#include "tensor/transfer.h"

enum { LOGITS, TARGETS, GIVEN_STATS, GIVEN_GRAD }; /* the last two only in the fused backward */
enum { STATS = 1 }; /* the second output: each row's softmax statistics */

static bool infer(hp_ctx *c, op_call *call) {
    const tensor *logits = call->inputs[LOGITS];
    const tensor *targets = call->inputs[TARGETS];
    hp_dtype dtype;
    if (!op_floating_dtype(c, call, OP_INPUT(LOGITS), &dtype) ||
        !indices_check_dtype(c, targets, "target"))
        return false;
    shape rows = shape_prefix(&logits->shape, logits->shape.rank - 1);
    if (!shape_equal(&rows, &targets->shape))
        return REJECT(c, "logits %s do not fit targets %s; the classes come last",
                      shape_describe(&logits->shape).text, shape_describe(&targets->shape).text);
    shape stats = logits->shape;
    stats.sizes[rows.rank] = 2;
    return op_add_output(c, call, c->mode.autocast_enabled ? dtype_widened(dtype) : dtype, &rows) &&
           op_add_output(c, call, dtype_widened(dtype), &stats);
}

static int class_dimension(const op_call *call) {
    return call->inputs[LOGITS]->shape.rank - 1;
}

static cross_entropy_arguments common_arguments(const op_call *call) {
    return (cross_entropy_arguments){
        .logits = tensor_data(call->inputs[LOGITS]),
        .targets = tensor_data(call->inputs[TARGETS]),
        .out = tensor_data(call->outputs[0]),
        .rows = tensor_count(call->inputs[TARGETS]),
        .classes = shape_from_end(&call->inputs[LOGITS]->shape, 0),
        .ignore_index = *(const int64_t *)call->attributes,
        .first_class = op_stripe_of_input(call, LOGITS, class_dimension(call)).start,
    };
}

/* The partials of all `shards`, for kernel_free. They travel between the hosts' memories. */
static cross_entropy_partial *gather_partials(hp_ctx *c, const cross_entropy_arguments *own,
                                              hp_mesh *mesh, axis_set over) {
    size_t bytes = (size_t)own->rows * sizeof *own->partials;
    cross_entropy_partial *on_host = memory_array(c, (size_t)own->shards, bytes);
    cross_entropy_partial *all = on_host ? kernel_allocate(c, (size_t)own->shards * bytes) : NULL;
    if (all) {
        kernel_download(c, on_host + mesh_own_member(mesh, over) * own->rows, own->partials, bytes);
        dtensor_all_gather_numbers(c, mesh, over, "the softmax totals", (double *)on_host,
                                   (int64_t)(bytes / sizeof(double)));
        kernel_upload(c, all, on_host, (size_t)own->shards * bytes);
    }
    memory_free(c, on_host);
    return all;
}

bool cross_entropy_combine(hp_ctx *c, cross_entropy_arguments own, hp_dtype dtype,
                           const op_call *call, axis_set over) {
    hp_mesh *mesh = over ? call->whole->needed_layouts[0]->mesh : NULL;
    own.shards = over ? mesh_count(mesh, over) : 1;
    cross_entropy_partial *gathered = over ? gather_partials(c, &own, mesh, over) : NULL;
    if (gathered)
        own.partials = gathered;
    if (ctx_ok(c))
        kernel_cross_entropy_losses(c, dtype, &own);
    kernel_free(c, gathered);
    return ctx_ok(c);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    const tensor *targets = call->inputs[TARGETS];
    cross_entropy_arguments arguments = common_arguments(call);
    arguments.stats = tensor_data(call->outputs[STATS]);
    int64_t classes = op_stripe_of_input(call, LOGITS, class_dimension(call)).block_length;
    if (!indices_check_range(c, targets, classes, &arguments.ignore_index, "target"))
        return false;
    hp_dtype dtype = call->outputs[0]->dtype;
    arguments.partials = kernel_allocate(c, (size_t)arguments.rows * sizeof *arguments.partials);
    if (!arguments.partials)
        return false;
    kernel_cross_entropy_partials(c, dtype, &arguments);
    axis_set over = op_axes_cutting_input(call, LOGITS, class_dimension(call));
    bool is_done = cross_entropy_combine(c, arguments, dtype, call, over);
    kernel_free(c, arguments.partials);
    return is_done;
}

static bool backward_kernel(hp_ctx *c, const op_call *call) {
    cross_entropy_arguments arguments = common_arguments(call);
    arguments.stats = tensor_data(call->inputs[GIVEN_STATS]);
    arguments.grad = tensor_data(call->inputs[GIVEN_GRAD]);
    kernel_cross_entropy_backward(c, call->outputs[0]->dtype, &arguments);
    return true;
}

static void shard(rule *r) {
    for (int dimension = 0; dimension < r->call->inputs[TARGETS]->shape.rank; dimension++)
        rule_label_all(r, dimension, 0);
    int classes = rule_add_label(r);
    rule_bind(r, classes, LOGITS, class_dimension(r->call));
    if (r->call->input_count > GIVEN_GRAD)
        rule_bind(r, classes, RULE_OUTPUT(r->call, 0), class_dimension(r->call));
    r->joined = 1U << classes;
    r->need_order = r->joined;
    r->need_elements = r->joined;
}

OP_DEFINE_UNLISTED(cross_entropy_backward, sizeof(int64_t), .shard = shard,
                   .infer = op_infer_like_floating_input, .kernel = backward_kernel,
                   .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL);

static void backward(hp_ctx *c, op_gradients *g) {
    g->results[LOGITS] =
        op_apply(c, &cross_entropy_backward_op, g->attributes,
                 HP_TENSORS(g->inputs[LOGITS], g->inputs[TARGETS], g->outputs[STATS], g->grads[0]));
}

static hp_tensor unfused(hp_ctx *c, const void *ignore_index, const hp_tensor *inputs) {
    hp_tensor zero = hp_integer(c, 0);
    hp_tensor targets = hp_cast(c, inputs[TARGETS], HP_INT64);
    hp_tensor is_ignored = hp_eq(c, targets, hp_integer(c, *(const int64_t *)ignore_index));
    hp_tensor classes = hp_unsqueeze(c, hp_where(c, is_ignored, zero, targets), -1);
    /* An ignored row may hold anything. */
    hp_tensor logits = hp_where(c, hp_unsqueeze(c, is_ignored, -1), zero, inputs[LOGITS]);
    hp_tensor picked = hp_gather(c, hp_log_softmax(c, logits, -1), -1, classes);
    return hp_where(c, is_ignored, zero, hp_neg(c, hp_squeeze(c, picked, -1)));
}

/* The op's attribute is ignore_index. */
OP_DEFINE(cross_entropy, sizeof(int64_t), .shard = shard, .infer = infer, .kernel = kernel,
          .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL, .backward = backward,
          .unfused = unfused, .saves = {OP_INPUT(LOGITS) | OP_INPUT(TARGETS) | OP_OUTPUT(STATS)},
          .constant = OP_OUTPUT(STATS),
          OP_SAMPLES({"5x19 int19:5", "F.cross_entropy(a, b, reduction='none')", &(int64_t){-100}},
                     {"wide:2x4x3 int3:2x4",
                      "F.cross_entropy(a.mT, b, ignore_index=1, reduction='none')", &(int64_t){1}},
                     {"0x3 int3:0", "F.cross_entropy(a, b, reduction='none')", &(int64_t){-100}}));

/* How many targets count in a mean. On meta it is taken that all do. */
static int64_t count_targets(hp_ctx *c, hp_tensor targets, int64_t ignore_index) {
    tensor *given = tensor_of(c, targets);
    if (given && tensor_is_meta(given))
        return tensor_count(given);
    tensor *whole = given ? redistribute_to_plain(c, given, "cross_entropy") : NULL;
    tensor *dense = whole ? tensor_dense(c, whole, HP_INT64) : NULL;
    object_release(c, whole);
    const int64_t *values = dense ? tensor_host_values(c, dense) : NULL;
    int64_t count = values ? kernel_count_other_than(values, tensor_count(dense), ignore_index) : 0;
    object_release(c, dense);
    return count;
}

int64_t cross_entropy_ignore_index(const hp_loss_options *options) {
    return options->ignore_index ? *options->ignore_index : HP_IGNORED_TARGET;
}

hp_tensor cross_entropy_reduce(hp_ctx *c, hp_tensor losses, hp_tensor targets,
                               const hp_loss_options *options) {
    int64_t count = options->reduction == HP_LOSS_MEAN
                        ? count_targets(c, targets, cross_entropy_ignore_index(options))
                        : 0;
    return loss_reduce(c, losses, options->reduction, count);
}

hp_tensor hp_cross_entropy(hp_ctx *c, hp_tensor logits, hp_tensor targets,
                           const hp_loss_options *given) {
    hp_loss_options options;
    if (!loss_read_options(c, given, &options))
        return POISON;
    int64_t ignore_index = cross_entropy_ignore_index(&options);
    scope opened = scope_open(c);
    hp_tensor losses = op_apply(c, &cross_entropy_op, &ignore_index, HP_TENSORS(logits, targets));
    return scope_close_returning(c, opened, cross_entropy_reduce(c, losses, targets, &options));
}
