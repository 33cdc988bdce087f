/* The one path that every op takes: resolve, infer, allocate, compute, record. */
#include "autograd/elementwise.h"
#include "autograd/node.h"

tensor *op_add_output(hp_ctx *c, op_call *call, hp_dtype dtype, const shape *of) {
    tensor *output = tensor_describe(c, dtype, of);
    if (output)
        call->outputs[call->output_count++] = output;
    return output;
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
    }
    return true;
}

static bool suits_kernel(const op *which, const tensor *t, operand_set operand) {
    if (!t || !((which->dense | which->rows) & operand))
        return true;
    if (t->dtype != dtype_widened(t->dtype))
        return false;
    int last = t->shape.rank - 1;
    if (which->rows & operand)
        return last < 0 || t->strides[last] == 1 || t->shape.sizes[last] <= 1;
    return tensor_is_row_major(t);
}

/* Runs the kernel on copies of the operands that it cannot take as they are. */
static bool run_staged(hp_ctx *c, const op_call *call, operand_set unsuited) {
    op_call staged = *call;
    for (int i = 0; i < OP_MAX_SAVING; i++) {
        if (unsuited & OP_INPUT(i))
            staged.inputs[i] =
                tensor_clone(c, call->inputs[i], dtype_widened(call->inputs[i]->dtype));
        if (unsuited & OP_OUTPUT(i))
            staged.outputs[i] =
                tensor_create(c, dtype_widened(call->outputs[i]->dtype), &call->outputs[i]->shape);
    }
    bool done = ctx_ok(c) && call->op->kernel(c, &staged);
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

static bool compute(hp_ctx *c, const op_call *call) {
    const op *which = call->op;
    if (call->output_count == 0 || call->outputs[0]->storage)
        return true; /* views */
    for (int i = 0; i < call->output_count; i++)
        if (!tensor_allocate(c, call->outputs[i]))
            return false;
    operand_set unsuited = 0;
    for (int i = 0; (which->dense | which->rows) && i < OP_MAX_SAVING; i++) {
        if (i < call->input_count && !suits_kernel(which, call->inputs[i], OP_INPUT(i)))
            unsuited |= OP_INPUT(i);
        if (i < call->output_count && !suits_kernel(which, call->outputs[i], OP_OUTPUT(i)))
            unsuited |= OP_OUTPUT(i);
    }
    return unsuited ? run_staged(c, call, unsuited) : which->kernel(c, call);
}

static void run_primitive(hp_ctx *c, op_call *call) {
    if (!call->op->infer(c, call) || !compute(c, call))
        return;
    /* In backward the engine checks a rule's results, as a rule may discard a NaN of its own. */
    for (int i = 0; c->mode.detects_anomalies && !c->mode.within_backward && i < call->output_count;
         i++)
        anomaly_check(c, call->outputs[i], "output", i, call->inputs, call->input_count);
    node_record(c, call, NULL);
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
    ctx_mode outer = c->mode;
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

void op_run(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
            int input_count, hp_tensor *outputs, int output_count) {
    op_call call; /* not zeroed, for the sake of small ops */
    call.op = which;
    call.attributes = attributes;
    call.input_count = input_count;
    call.output_count = 0;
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

hp_tensor op_apply(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
                   int input_count) {
    hp_tensor output = POISON;
    op_run(c, which, attributes, inputs, input_count, &output, 1);
    return output;
}
