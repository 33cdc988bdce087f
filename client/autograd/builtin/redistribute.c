/* The ops redistribute, from_local and to_local, as in PyTorch's DTensor. */
#include "autograd/builtin/redistribute.h"

#include "autograd/sharding/rule.h"
#include "hp/autograd.h"
#include "hp/dtensor.h"

/* redistribute. The dispatcher moves the data, as for any op whose sharding rule needs that. If the
 * result shared memory with the input, a write to a shard could make its replicas differ. */

static bool view_infer(hp_ctx *c, op_call *call) {
    return op_add_view(c, call) != NULL;
}

static void force_layout(rule *r) {
    r->forced = *(const hp_layout *const *)r->call->attributes;
}

static void redistribute_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] =
        builtin_redistribute(c, g->grads[0], layout_of_gradient(c, g->input_specs[0].layout));
}

OP_DEFINE_UNLISTED(redistribute, sizeof(hp_layout *), .infer = view_infer,
                   .backward = redistribute_backward, .shard = force_layout, .unshares = true);

/* from_local. The attributes are the DTensor's spec. */

static bool from_local_infer(hp_ctx *c, op_call *call) {
    const spec *whole = call->attributes;
    const tensor *local = call->inputs[0];
    if (local->layout)
        return REJECT(c, "%s is a DTensor already", tensor_summary(local).text);
    if (!layout_fits(c, whole->layout, local->dtype, &whole->shape))
        return false;
    shape expected = layout_local_shape(whole->layout, &whole->shape);
    if (!shape_equal(&expected, &local->shape))
        return REJECT(c, "this worker's part of %s under %s is %s, not %s",
                      shape_describe(&whole->shape).text,
                      layout_describe(whole->layout, whole->shape.rank).text,
                      shape_describe(&expected).text, shape_describe(&local->shape).text);
    tensor *view = op_add_view(c, call);
    if (view) {
        view->shape = whole->shape;
        view->layout = whole->layout;
    }
    return view != NULL;
}

/* How many workers' parts make up a partial mean. */
static int64_t count_averaged(const hp_layout *layout) {
    axis_set averaged = 0;
    for (int axis = 0; axis < layout->mesh->axis_count; axis++)
        averaged |=
            (axis_set)placement_equal(layout->placements[axis], placement_partial(HP_COMM_MEAN))
            << axis;
    return mesh_count(layout->mesh, averaged);
}

static bool has_extremes(const hp_layout *layout) {
    return layout->partials &&
           layout->placements[__builtin_ctz(layout->partials)].op >= HP_COMM_MIN;
}

static const hp_layout *with_partial_sums(hp_ctx *c, const hp_layout *layout) {
    placement sums[MESH_MAX_AXES];
    for (int axis = 0; axis < MESH_MAX_AXES; axis++)
        sums[axis] = layout->partials >> axis & 1 ? placement_partial(HP_COMM_SUM)
                                                  : layout->placements[axis];
    return layout_find(c, layout->mesh, sums);
}

/* Equal extremes share the gradient, as in amax. */
static hp_tensor share_of_extreme(hp_ctx *c, hp_tensor local, const spec *whole) {
    const hp_layout *complete = layout_of_gradient(c, whole->layout);
    local = hp_detach(c, local);
    hp_tensor extreme = builtin_redistribute(
        c, builtin_from_local(c, local, whole->layout, &whole->shape), complete);
    hp_tensor wins =
        hp_cast(c, hp_eq(c, local, hp_dtensor_to_local(c, extreme, NULL)), whole->dtype);
    hp_tensor winners = builtin_redistribute(
        c, builtin_from_local(c, wins, with_partial_sums(c, whole->layout), &whole->shape),
        complete);
    return hp_div(c, wins, hp_dtensor_to_local(c, winners, NULL));
}

/* Each worker goes on with its own copy of the gradient, so the gradients of those are partial. */
static void from_local_backward(hp_ctx *c, op_gradients *g) {
    const spec *whole = &g->output_specs[0];
    const hp_layout *layout = whole->layout;

    hp_tensor complete = builtin_redistribute(c, g->grads[0], layout_of_gradient(c, layout));
    hp_tensor local = hp_dtensor_to_local(c, complete, with_partial_sums(c, layout));
    if (has_extremes(layout))
        local = hp_mul(c, local, share_of_extreme(c, g->inputs[0], whole));
    g->results[0] = count_averaged(layout) > 1
                        ? hp_div(c, local, hp_integer(c, count_averaged(layout)))
                        : local;
}

#define FROM_LOCAL                                                            \
    sizeof(spec), .infer = from_local_infer, .backward = from_local_backward, \
                  .handles_layouts = true

OP_DEFINE_UNLISTED(from_local, FROM_LOCAL);
OP_DEFINE_UNLISTED(from_local_extreme, FROM_LOCAL, .saves = {OP_INPUT(0)});

hp_tensor builtin_from_local(hp_ctx *c, hp_tensor local, const hp_layout *layout,
                             const shape *whole) {
    return op_apply(c, layout && has_extremes(layout) ? &from_local_extreme_op : &from_local_op,
                    &(spec){.dtype = HP_NO_DTYPE, .shape = *whole, .layout = layout}, &local, 1);
}

/* to_local. The attribute is the layout of the gradient. */

static bool to_local_infer(hp_ctx *c, op_call *call) {
    const tensor *x = call->inputs[0];
    const hp_layout *of_gradient = *(const hp_layout *const *)call->attributes;
    if (!x->layout)
        return REJECT(c, "%s is not a DTensor", tensor_summary(x).text);
    bool cuts_alike =
        !of_gradient || (of_gradient->mesh == x->layout->mesh &&
                         of_gradient->shards == x->layout->shards && !has_extremes(of_gradient));
    for (int axis = 0; cuts_alike && of_gradient && axis < MESH_MAX_AXES; axis++)
        cuts_alike = !(x->layout->shards >> axis & 1) ||
                     placement_equal(of_gradient->placements[axis], x->layout->placements[axis]);
    if (!cuts_alike)
        return REJECT(c,
                      "the gradient's layout %s must have the mesh and the shards of %s, and no "
                      "minimum or maximum",
                      layout_describe(of_gradient, x->shape.rank).text, tensor_summary(x).text);
    tensor *view = op_add_view(c, call);
    if (view) {
        view->shape = layout_local_shape(x->layout, &x->shape);
        view->layout = NULL;
    }
    return view != NULL;
}

static void to_local_backward(hp_ctx *c, op_gradients *g) {
    const spec *whole = &g->input_specs[0];
    const hp_layout *given = *(const hp_layout *const *)g->attributes;
    int64_t averaged = count_averaged(whole->layout);
    hp_tensor local = averaged > 1 ? hp_mul(c, g->grads[0], hp_integer(c, averaged)) : g->grads[0];
    g->results[0] = builtin_from_local(
        c, local, given ? given : layout_of_gradient(c, whole->layout), &whole->shape);
}

OP_DEFINE_UNLISTED(to_local, sizeof(hp_layout *), .infer = to_local_infer,
                   .backward = to_local_backward, .handles_layouts = true);

hp_tensor hp_dtensor_to_local(hp_ctx *c, hp_tensor t, const hp_layout *gradient_layout) {
    return op_apply(c, &to_local_op, &gradient_layout, &t, 1);
}

hp_tensor builtin_redistribute(hp_ctx *c, hp_tensor x, const hp_layout *to) {
    tensor *found = tensor_of(c, x);
    if (!found || found->layout == to)
        return found ? tensor_new_handle(c, found) : POISON;
    const hp_layout *either = to ? to : found->layout;
    const hp_layout *replicated = layout_replicating(c, either, mesh_all_axes(either->mesh));
    const hp_layout *goal = to ? to : replicated;
    scope opened = scope_open(c);
    if (!found->layout)
        x = builtin_from_local(c, x, replicated, &found->shape);
    if (hp_tensor_layout(c, x) != goal)
        x = op_apply(c, &redistribute_op, &goal, &x, 1);
    return scope_close_returning(c, opened, to ? x : hp_dtensor_to_local(c, x, NULL));
}
