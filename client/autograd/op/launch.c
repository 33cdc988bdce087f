/* Kernel launch: chooses an op's device, allocates its outputs, and makes copies of the operands
 * that its kernel cannot take as they are. */
#include "autograd/op/launch.h"

#include "autograd/op/host_call.h"
#include "common/float_mode.h"
#include "device/gpu.h"
#include "tensor/compact.h"
#include "tensor/transfer.h"

static bool counts_as_meta(const hp_ctx *c, const tensor *t) {
    return tensor_is_meta(t) ||
           (c->mode.is_dry_run && (t->storage->is_parameter || t->requires_grad));
}

const tensor *op_leading_input(const op_call *call) {
    const tensor *leader = NULL;
    for (int i = 0; i < call->input_count && (!leader || tensor_is_host_scalar(leader)); i++)
        leader = call->inputs[i] ? call->inputs[i] : leader;
    return leader;
}

const device *op_device(hp_ctx *c, const op_call *call) {
    const tensor *leader = op_leading_input(call);
    if (!leader || c->mode.default_device == &meta_device)
        return c->mode.default_device;
    const tensor *stranger = NULL;
    for (int i = 0; i < call->input_count; i++) {
        const tensor *input = call->inputs[i];
        if (input && counts_as_meta(c, input))
            return &meta_device;
        if (input && tensor_device(input) != tensor_device(leader) && !tensor_is_host_scalar(input))
            stranger = input;
    }
    if (stranger && !tensor_refuse_devices(c, leader, stranger))
        return NULL;
    return call->op->destination ? call->op->destination(call) : tensor_device(leader);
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

static bool has_bfloat16(tensor *const *operands, int count) {
    for (int i = 0; i < count; i++)
        if (operands[i] && operands[i]->dtype == HP_BFLOAT16)
            return true;
    return false;
}

static bool is_mixed_precision(const op_call *call) {
    return has_bfloat16(call->inputs, call->input_count) ||
           has_bfloat16(call->outputs, call->output_count);
}

/* What a kernel does on meta: in a plan for a GPU it takes its scratch memory, for the peak. */
static bool count_scratch(hp_ctx *c, const op_call *call, const op_call *staged) {
    if (!c->devices->planned_gpu || !call->op->gpu_scratch_bytes || c->tensor->is_off_stage)
        return true;
    c->devices->is_mixed_precision = is_mixed_precision(call);
    int64_t bytes = call->op->gpu_scratch_bytes(c, staged);
    c->devices->is_mixed_precision = false;
    object_release(c, storage_create(c, (size_t)bytes, &meta_device));
    return ctx_ok(c);
}

/* `staged` is `call`, or the same with copies of some operands. */
static bool run_kernel(hp_ctx *c, const op_call *call, const op_call *staged, const device *where) {
    if (where == &meta_device)
        return count_scratch(c, call, staged);
    float_mode callers = float_mode_enter(FLOAT_MODE_IEEE);
    gpu *before = gpu_make_current(c, where->gpu);
    c->devices->is_mixed_precision = where->gpu && is_mixed_precision(call);
    bool is_done = call->op->kernel(c, staged);
    c->devices->is_mixed_precision = false;
    gpu_make_current(c, before);
    float_mode_set(callers);
    return is_done && ctx_ok(c);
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
            tensor_copy_mirrored(c, staged.inputs[i], call->inputs[i]);
    }
    bool done = ctx_ok(c) && run_kernel(c, call, &staged, where);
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

/* Launches with `replacement` for an input, and releases that. It is NULL after an error. */
static bool launch_replacing(hp_ctx *c, const op_call *call, int input, tensor *replacement,
                             const device *where) {
    op_call changed = *call;
    changed.inputs[input] = replacement;
    bool is_done = replacement && op_launch(c, &changed, where);
    object_release(c, replacement);
    return is_done;
}

static bool launch_widened(hp_ctx *c, const op_call *call, int input, const device *where) {
    const tensor *narrow = call->inputs[input];
    tensor *wide = compact_widen(c, narrow, where == &meta_device ? where : tensor_device(narrow));
    return launch_replacing(c, call, input, wide, where);
}

/* Whether a call on a GPU is computed by the host. It counts one that lacks a kernel. */
static bool goes_through_host(hp_ctx *c, const op_call *call, gpu *where) {
    if (host_call_is_index_arithmetic(call))
        return true;
    if (call->op->runs_on_gpu && call->op->runs_on_gpu(call))
        return false;
    gpu_note_host_op(c, where, call->op->name);
    return true;
}

static bool launch_on_host(hp_ctx *c, const op_call *call, const device *where) {
    op_call twin;
    if (host_call_begin(c, &twin, call))
        op_launch(c, &twin, &cpu_device);
    return host_call_end(c, &twin, call, where);
}

/* The number of a host scalar that a GPU's kernel cannot read, or -1. */
static int find_host_scalar(const op_call *call) {
    for (int i = 0; !call->op->takes_host_scalars && i < call->input_count; i++)
        if (call->inputs[i] && tensor_is_host_scalar(call->inputs[i]))
            return i;
    return -1;
}

bool op_launch(hp_ctx *c, const op_call *call, const device *where) {
    const op *which = call->op;
    if (call->output_count == 0 || call->outputs[0]->storage)
        return true; /* the outputs are views */
    if (where->gpu && !which->destination) {
        if (goes_through_host(c, call, where->gpu))
            return launch_on_host(c, call, where);
        int scalar = find_host_scalar(call);
        if (scalar >= 0)
            return launch_replacing(c, call, scalar, tensor_to(c, call->inputs[scalar], where),
                                    where);
    }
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
    return run_kernel(c, call, call, where);
}
