/* The dispatcher. Every op takes this one path: resolve the handles, infer shapes, propagate
 * sharding, launch the kernel, and record a node for backward. */
#include "autograd/dispatch/dispatch.h"

#include "autograd/graph/node.h"
#include "autograd/op/anomaly.h"
#include "autograd/recompute/recomputation.h"
#include "autograd/sharding/sharded_op.h"

const tensor *op_begin(hp_ctx *c, const char *op_name, hp_tensor argument) {
    if (!ctx_ok(c))
        return NULL;
    c->op_name = op_name;
    return tensor_of(c, argument);
}

hp_tensor op_abandon(hp_ctx *c) {
    if (c)
        c->op_name = NULL;
    return POISON;
}

static bool resolve_inputs(hp_ctx *c, op_call *call, const hp_tensor *inputs) {
    for (int i = 0; i < call->input_count; i++) {
        bool is_absent = !inputs[i] && i < OP_MAX_SAVING && (call->op->optional & OP_INPUT(i));
        call->inputs[i] = is_absent ? NULL : tensor_of(c, inputs[i]);
        if (!is_absent && !call->inputs[i])
            return false;
        call->is_sharded = call->is_sharded || (!is_absent && call->inputs[i]->layout);
    }
    return true;
}

/* Runs an op that has a kernel, or is a view. */
static void run_primitive(hp_ctx *c, op_call *call) {
    call->is_sharded = call->is_sharded && !call->op->handles_layouts;
    if (!call->op->infer(c, call) || (call->is_sharded && !sharded_op_propagate(c, call)))
        return;
    bool is_recomputed = ctx_is_recomputing(c);
    if (!(is_recomputed ? recomputation_compute_op(c, c->mode.region, call)
                        : op_compute(c, call, op_device(c, call))))
        return;
    /* In backward the engine checks for NaN instead, as a backward rule may discard one of its
     * own. */
    for (int i = 0; c->mode.detects_anomalies && !c->mode.in_backward && i < call->output_count;
         i++)
        anomaly_check(c, call->outputs[i], "output", i, call->inputs, call->input_count);
    if (node_record(c, call, NULL) && c->mode.region && !is_recomputed)
        region_log_op(c, call);
}

static hp_tensor compose_widened(hp_ctx *c, const op_call *call, const hp_tensor *inputs) {
    hp_dtype dtype = op_promote_dtypes(call->inputs, call->input_count);
    if (dtype != HP_BFLOAT16 && dtype != HP_FLOAT16)
        return call->op->compose(c, call->attributes, inputs);
    hp_tensor widened[OP_MAX_OPERANDS];
    for (int i = 0; i < call->input_count; i++)
        widened[i] = hp_cast(c, inputs[i], HP_FLOAT32);
    return hp_cast(c, call->op->compose(c, call->attributes, widened), dtype);
}

/* Runs an op that is a formula in other ops, which record their own nodes. */
static void run_composite(hp_ctx *c, op_call *call, const hp_tensor *inputs) {
    if (call->is_sharded && !sharded_op_find_mesh(c, call->inputs, call->input_count))
        return;
    ctx_mode outer = c->mode;
    c->mode.implicit_replication = true;
    tensor_follow(c, op_leading_input(call));
    if (!c->mode.enclosing_op)
        c->mode.enclosing_op = call->op->name;
    c->op_name = NULL;
    scope opened = scope_open(c);
    hp_tensor composed = call->op->widens ? compose_widened(c, call, inputs)
                                          : call->op->compose(c, call->attributes, inputs);
    tensor *result = object_retain(tensor_of(c, composed));
    if (result)
        call->outputs[call->output_count++] = result;
    scope_close(c, opened);
    c->mode = outer;
}

void op_run_out(hp_ctx *c, const tensor *out, const op *which, const void *attributes,
                const hp_tensor *inputs, int input_count, hp_tensor *outputs, int output_count) {
    op_call call; /* not zeroed, which would slow small ops */
    call.op = which;
    call.attributes = attributes;
    call.input_count = input_count;
    call.output_count = 0;
    call.out = out;
    call.is_sharded = false;
    call.whole = NULL;
    call.place = NULL;
    if (ctx_ok(c) && c->autograd->check_interruption)
        c->autograd->check_interruption(c);
    if (ctx_ok(c)) {
        c->op_name = which->name;
        bool is_resolved = resolve_inputs(c, &call, inputs);
        if (is_resolved && which->compose)
            run_composite(c, &call, inputs);
        else if (is_resolved)
            run_primitive(c, &call);
    }
    for (int i = 0; i < call.output_count; i++) {
        if (i < output_count)
            outputs[i] = scope_adopt(c, call.outputs[i]);
        else
            object_release(c, call.outputs[i]);
    }
    for (int i = ctx_ok(c) ? call.output_count : 0; i < output_count; i++)
        outputs[i] = ctx_ok(c) ? NULL : POISON;
    op_abandon(c);
}

void op_run(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
            int input_count, hp_tensor *outputs, int output_count) {
    op_run_out(c, NULL, which, attributes, inputs, input_count, outputs, output_count);
}

hp_tensor op_apply(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
                   int input_count) {
    return op_apply_out(c, NULL, which, attributes, inputs, input_count);
}

hp_tensor op_apply_out(hp_ctx *c, const tensor *out, const op *which, const void *attributes,
                       const hp_tensor *inputs, int input_count) {
    hp_tensor output = POISON;
    op_run_out(c, out, which, attributes, inputs, input_count, &output, 1);
    return output;
}
