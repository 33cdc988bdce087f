/* The one path that every op takes: resolve, infer, allocate, compute, record. */
#include "autograd/elementwise.h"
#include "autograd/node.h"
#include "autograd/region.h"
#include "autograd/sharded.h"

tensor *op_add_output(hp_ctx *c, op_call *call, hp_dtype dtype, const shape *of) {
    tensor *output = tensor_describe(c, dtype, of);
    if (output)
        call->outputs[call->output_count++] = output;
    return output;
}

bool op_add_output_like(hp_ctx *c, op_call *call, const spec *like) {
    tensor *output = op_add_output(c, call, like->dtype, &like->shape);
    if (output)
        output->layout = like->layout;
    return output != NULL;
}

tensor *op_add_view(hp_ctx *c, op_call *call) {
    tensor *view = tensor_alias(c, call->inputs[0]);
    if (!view)
        return NULL;
    view->is_number = false;
    call->outputs[call->output_count++] = view;
    return view;
}

bool op_floating_dtype(hp_ctx *c, const op_call *call, operand_set which, hp_dtype *dtype) {
    *dtype = HP_NO_DTYPE;
    for (int i = 0; i < call->input_count && i < OP_MAX_SAVING; i++) {
        const tensor *input = call->inputs[i];
        if (!input || !(which & OP_INPUT(i)))
            continue;
        if (dtype_kind_of(input->dtype) != KIND_FLOATING)
            return REJECT(c, "input %d must be floating, not %s", i, tensor_summary(input).text);
        if (*dtype != HP_NO_DTYPE && input->dtype != *dtype)
            return REJECT(c, "dtypes differ, %s and %s", dtype_name(*dtype),
                          dtype_name(input->dtype));
        *dtype = input->dtype;
    }
    return true;
}

bool op_lowered_dtype(hp_ctx *c, const op_call *call, operand_set which, hp_dtype *dtype) {
    bool is_lowered = c->mode.lowers_precision;
    for (int i = 0; is_lowered && i < call->input_count; i++)
        if (call->inputs[i] && (which & OP_INPUT(i)))
            is_lowered =
                call->inputs[i]->dtype == HP_FLOAT32 || call->inputs[i]->dtype == HP_BFLOAT16;
    *dtype = HP_BFLOAT16;
    return is_lowered || op_floating_dtype(c, call, which, dtype);
}

bool op_infer_like_floating_input(hp_ctx *c, op_call *call) {
    hp_dtype dtype;
    return op_floating_dtype(c, call, OP_INPUT(0), &dtype) &&
           op_add_output(c, call, dtype, &call->inputs[0]->shape);
}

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

static void run_primitive(hp_ctx *c, op_call *call) {
    call->is_sharded = call->is_sharded && !call->op->handles_layouts;
    if (!call->op->infer(c, call) || (call->is_sharded && !sharded_plan(c, call)))
        return;
    bool is_replayed = ctx_is_replaying(c);
    if (!(is_replayed ? replay_op(c, c->mode.region, call)
                      : op_compute(c, call, op_device(c, call))))
        return;
    /* In backward the engine checks a rule's results, as a rule may discard a NaN of its own. */
    for (int i = 0; c->mode.detects_anomalies && !c->mode.within_backward && i < call->output_count;
         i++)
        anomaly_check(c, call->outputs[i], "output", i, call->inputs, call->input_count);
    if (node_record(c, call, NULL) && c->mode.region && !is_replayed)
        region_log_op(c, call);
}

static hp_tensor compose_widened(hp_ctx *c, const op_call *call, const hp_tensor *inputs) {
    hp_dtype dtype = elementwise_promote(call->inputs, call->input_count);
    if (dtype != HP_BFLOAT16 && dtype != HP_FLOAT16)
        return call->op->compose(c, call->attributes, inputs);
    hp_tensor widened[OP_MAX_OPERANDS];
    for (int i = 0; i < call->input_count; i++)
        widened[i] = hp_cast(c, inputs[i], HP_FLOAT32);
    return hp_cast(c, call->op->compose(c, call->attributes, widened), dtype);
}

static void run_composite(hp_ctx *c, op_call *call, const hp_tensor *inputs) {
    if (call->is_sharded && !sharded_find_mesh(c, call->inputs, call->input_count))
        return;
    ctx_mode outer = c->mode;
    c->mode.mixes_layouts = true;
    if (!c->mode.within)
        c->mode.within = call->op->name;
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

static void run(hp_ctx *c, const tensor *room, const op *which, const void *attributes,
                const hp_tensor *inputs, int input_count, hp_tensor *outputs, int output_count) {
    op_call call; /* not zeroed, for the sake of small ops */
    call.op = which;
    call.attributes = attributes;
    call.input_count = input_count;
    call.output_count = 0;
    call.room = room;
    call.is_sharded = false;
    call.whole = NULL;
    call.place = NULL;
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
    run(c, NULL, which, attributes, inputs, input_count, outputs, output_count);
}

hp_tensor op_apply(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
                   int input_count) {
    return op_apply_in(c, NULL, which, attributes, inputs, input_count);
}

hp_tensor op_apply_in(hp_ctx *c, const tensor *room, const op *which, const void *attributes,
                      const hp_tensor *inputs, int input_count) {
    hp_tensor output = POISON;
    run(c, room, which, attributes, inputs, input_count, &output, 1);
    return output;
}
