/* Kernel launch: allocates an op's outputs, and makes contiguous copies of the operands that its
 * kernel cannot take as they are. */
#include "autograd/op/launch.h"

#include "common/float_mode.h"
#include "tensor/compact.h"

static bool counts_as_meta(const hp_ctx *c, const tensor *t) {
    return tensor_is_meta(t) ||
           (c->mode.is_dry_run && (t->storage->is_parameter || t->requires_grad));
}

const device *op_device(const hp_ctx *c, const op_call *call) {
    for (int i = 0; i < call->input_count; i++)
        if (call->inputs[i] && counts_as_meta(c, call->inputs[i]))
            return &meta_device;
    return c->mode.default_device;
}

static bool suits_kernel(const op *which, const tensor *t, operand_set operand) {
    if (!t || !((which->dense | which->rows | which->strided) & operand))
        return true;
    if (t->dtype != dtype_widened(t->dtype))
        return false;
    int last = t->shape.rank - 1;
    if (which->rows & operand)
        return last < 0 || t->strides[last] == 1 || t->shape.sizes[last] <= 1;
    return (which->strided & operand) || tensor_is_row_major(t);
}

/* Lays a row-major tensor's rows out in the order that those of `model` have in memory. */
static void order_rows_like(tensor *t, const tensor *model) {
    int last = t->shape.rank - 1;
    for (int dimension = 0; dimension < last; dimension++) {
        t->strides[dimension] = t->shape.sizes[last];
        for (int other = 0; other < last; other++) {
            int64_t difference = model->strides[dimension] - model->strides[other];
            if (difference > 0 || (difference == 0 && other > dimension))
                t->strides[dimension] *= t->shape.sizes[other];
        }
    }
}

/* Where the kernel allows it, the copy keeps the order of its operand's rows, so that copying goes
 * straight through both. */
static tensor *create_staging_copy(hp_ctx *c, const tensor *operand, bool in_any_order,
                                   const device *where) {
    tensor *copy = tensor_create_on(c, dtype_widened(operand->dtype), &operand->shape, where);
    if (copy && in_any_order)
        order_rows_like(copy, operand);
    return copy;
}

static bool run_kernel(hp_ctx *c, const op_call *call) {
    float_mode callers = float_mode_enter(FLOAT_MODE_IEEE);
    bool is_done = call->op->kernel(c, call);
    float_mode_set(callers);
    return is_done;
}

/* Runs the kernel on copies of the operands that it cannot take as they are. On meta the copies are
 * still made, so that they are counted. */
static bool run_staged(hp_ctx *c, const op_call *call, operand_set unsuited, const device *where) {
    op_call staged = *call;
    for (int i = 0; i < OP_MAX_SAVING; i++) {
        if (unsuited & OP_OUTPUT(i))
            staged.outputs[i] =
                create_staging_copy(c, call->outputs[i], call->op->rows & OP_OUTPUT(i), where);
        if (!(unsuited & OP_INPUT(i)))
            continue;
        staged.inputs[i] =
            create_staging_copy(c, call->inputs[i], call->op->rows & OP_INPUT(i), where);
        if (staged.inputs[i])
            tensor_copy(c, staged.inputs[i], call->inputs[i]);
    }
    bool done = ctx_ok(c) && (where == &meta_device || run_kernel(c, &staged));
    for (int i = 0; i < OP_MAX_SAVING; i++) {
        if (unsuited & OP_INPUT(i))
            object_release(c, staged.inputs[i]);
        if (!(unsuited & OP_OUTPUT(i)))
            continue;
        if (done)
            tensor_copy(c, call->outputs[i], staged.outputs[i]);
        object_release(c, staged.outputs[i]);
    }
    return done;
}

/* Gives `output` the memory of `out`, if the two are alike. */
static bool use_out_buffer(tensor *output, const tensor *out, const device *where) {
    if (!out || tensor_device(out) != where || out->dtype != output->dtype ||
        !shape_equal(&out->shape, &output->shape) || !tensor_is_row_major(output))
        return false;
    output->storage = object_retain(out->storage);
    output->offset = out->offset;
    return true;
}

static bool allocate_outputs(hp_ctx *c, const op_call *call, const device *where) {
    for (int i = use_out_buffer(call->outputs[0], call->out, where); i < call->output_count; i++) {
        if (!tensor_allocate(c, call->outputs[i], where))
            return false;
        call->outputs[i]->storage->origin = call->outputs[i]->storage->serial;
    }
    return true;
}

static bool allocate_joined_outputs(hp_ctx *c, const op_call *call, const device *where) {
    size_t bytes = 0;
    for (int i = 0; i < call->output_count; i++)
        bytes += tensor_bytes(call->outputs[i]);
    storage *joined = storage_create(c, bytes, where);
    if (!joined)
        return false;
    joined->origin = joined->serial;
    for (int i = 0; i < call->output_count; i++)
        call->outputs[i]->storage = object_retain(joined);
    object_release(c, joined);
    return true;
}

/* The number of an input in a compact format that the kernel cannot read, or -1. */
static int find_unreadable(const op_call *call) {
    for (int i = 0; i < call->input_count; i++) {
        const tensor *t = call->inputs[i];
        if (t && compact_format(t) != GEMM_NATIVE &&
            !(i < OP_MAX_SAVING && (call->op->compact & OP_INPUT(i)) && compact_is_whole(t)))
            return i;
    }
    return -1;
}

static bool launch_widened(hp_ctx *c, const op_call *call, int input, const device *where) {
    op_call widened = *call;
    widened.inputs[input] = compact_widen(c, call->inputs[input], where);
    bool is_done = widened.inputs[input] && op_launch(c, &widened, where);
    object_release(c, widened.inputs[input]);
    return is_done;
}

bool op_launch(hp_ctx *c, const op_call *call, const device *where) {
    const op *which = call->op;
    if (call->output_count == 0 || call->outputs[0]->storage)
        return true; /* the outputs are views */
    int unreadable = find_unreadable(call);
    if (unreadable >= 0)
        return launch_widened(c, call, unreadable, where);
    if (!(which->joins_outputs ? allocate_joined_outputs : allocate_outputs)(c, call, where))
        return false;
    if (c->mode.is_dry_run)
        c->autograd->dry_run_flops +=
            (double)tensor_count(call->outputs[0]) * (double)(which->work ? which->work(call) : 1);
    operand_set unsuited = 0;
    for (int i = 0; (which->dense | which->rows | which->strided) && i < OP_MAX_SAVING; i++) {
        if (i < call->input_count && !suits_kernel(which, call->inputs[i], OP_INPUT(i)))
            unsuited |= OP_INPUT(i);
        if (i < call->output_count && !suits_kernel(which, call->outputs[i], OP_OUTPUT(i)))
            unsuited |= OP_OUTPUT(i);
    }
    if (unsuited)
        return run_staged(c, call, unsuited, where);
    return where == &meta_device || run_kernel(c, call);
}
