/* What the ops' infer functions share. */
#include "autograd/dispatch/dispatch.h"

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
    bool is_lowered = c->mode.autocast_enabled;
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
