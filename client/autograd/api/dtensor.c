/* The public calls that make, redistribute and gather DTensors, all of them differentiable. */
#include "hp/dtensor.h"

#include "autograd/builtin/full.h"
#include "autograd/builtin/redistribute.h"
#include "tensor/dtensor/collectives.h"

/* A dimension's size is the sum of the parts along the axes that shard it. */
static void agree_on_shape(hp_ctx *c, const hp_layout *layout, shape *whole) {
    for (int dimension = 0; dimension < whole->rank; dimension++) {
        axis_set over = layout_axes_cutting(layout, dimension);
        if (over)
            dtensor_sum_sizes(c, layout->mesh, over, &whole->sizes[dimension]);
    }
}

hp_tensor hp_dtensor_from_local(hp_ctx *c, hp_tensor local, const hp_layout *layout,
                                const int64_t *sizes, int64_t rank) {
    const tensor *part = op_begin(c, "from_local", local);
    if (!part || !ctx_require(c, layout, "the layout"))
        return op_abandon(c);
    shape whole = part->shape;
    if (sizes)
        shape_read(c, sizes, rank, 0, &whole);
    else
        agree_on_shape(c, layout, &whole);
    return builtin_from_local(c, local, layout, &whole);
}

/* The tensor behind an argument that has to fit a layout, or NULL. */
static const tensor *begin_with_layout(hp_ctx *c, const char *name, hp_tensor t, bool is_dtensor,
                                       const hp_layout *layout) {
    const tensor *found = op_begin(c, name, t);
    if (found && !found->layout == is_dtensor)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s is %s", tensor_summary(found).text,
                      is_dtensor ? "not a DTensor" : "a DTensor already");
    return found && layout_fits(c, layout, found->dtype, &found->shape) ? found : NULL;
}

hp_tensor hp_dtensor_redistribute(hp_ctx *c, hp_tensor t, const hp_layout *layout) {
    bool fits = begin_with_layout(c, "redistribute", t, true, layout);
    op_abandon(c);
    return fits ? builtin_redistribute(c, t, layout) : POISON;
}

hp_tensor hp_dtensor_to_full(hp_ctx *c, hp_tensor t) {
    return builtin_redistribute(c, t, NULL);
}

static bool broadcast_kernel(hp_ctx *c, const op_call *call) {
    tensor_copy(c, call->outputs[0], call->inputs[0]);
    dtensor_broadcast(c, call->outputs[0], *(const hp_layout *const *)call->attributes);
    return ctx_ok(c);
}

static bool broadcast_infer(hp_ctx *c, op_call *call) {
    return op_add_output(c, call, call->inputs[0]->dtype, &call->inputs[0]->shape);
}

/* The workers' inputs stand for one tensor, so each gets its whole gradient. */
static void broadcast_backward(hp_ctx *c, op_gradients *g) {
    (void)c;
    g->results[0] = g->grads[0];
}

OP_DEFINE_UNLISTED(distribute, sizeof(hp_layout *), .infer = broadcast_infer,
                   .kernel = broadcast_kernel, .runs_on_gpu = op_gpu_has_dtypes,
                   .backward = broadcast_backward);

hp_tensor hp_dtensor_distribute(hp_ctx *c, hp_tensor whole, const hp_layout *layout) {
    if (!begin_with_layout(c, "distribute", whole, false, layout))
        return op_abandon(c);
    scope opened = scope_open(c);
    hp_tensor agreed = op_apply(c, &distribute_op, &layout, &whole, 1);
    return scope_close_returning(c, opened, builtin_redistribute(c, agreed, layout));
}

hp_tensor hp_dtensor_replicate_like(hp_ctx *c, hp_tensor t, hp_tensor like) {
    const hp_layout *theirs = hp_tensor_layout(c, like);
    if (!theirs)
        return builtin_redistribute(c, t, hp_tensor_layout(c, t));
    const hp_layout *replicated = layout_replicating(c, theirs, mesh_all_axes(theirs->mesh));
    return replicated ? builtin_redistribute(c, t, replicated) : POISON;
}

hp_tensor hp_dtensor_full(hp_ctx *c, double value, hp_dtype dtype, const int64_t *sizes,
                          int64_t rank, const hp_layout *layout) {
    spec result = {.dtype = dtype};
    if (!shape_read(c, sizes, rank, 0, &result.shape) || !dtype_check(c, dtype) ||
        !layout_fits(c, layout, dtype, &result.shape))
        return POISON;
    result.layout = layout_of_gradient(c, layout);
    scope opened = scope_open(c);
    return scope_close_returning(c, opened,
                                 builtin_redistribute(c, builtin_full(c, value, &result), layout));
}

int64_t hp_dtensor_local_start(hp_ctx *c, hp_tensor t, int64_t dimension) {
    const tensor *found = tensor_of(c, t);
    int index;
    if (!found || !shape_dimension(c, found->shape.rank, dimension, &index) || !found->layout ||
        found->shape.rank == 0)
        return 0;
    return tile_own(found->layout, &found->shape).stripes[index].start;
}
