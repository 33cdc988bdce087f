/* Infers and runs elementwise ops. */
#include "autograd/builtin/elementwise.h"

/* Arithmetic on numbers alone gives a number, at full precision. */
static bool is_all_numbers(const op_call *call) {
    for (int i = 0; i < call->input_count; i++)
        if (!call->inputs[i]->is_number)
            return false;
    return true;
}

static hp_dtype common_dtype(const op_call *call) {
    const elementwise *family = call->op->family;
    hp_dtype dtype = op_promote_dtypes(call->inputs + family->conditions,
                                       call->input_count - family->conditions);
    if (family->result == RESULT_FLOATING && !dtype_is_differentiable(dtype))
        dtype = HP_FLOAT32;
    return dtype == HP_FLOAT32 && is_all_numbers(call) ? HP_FLOAT64 : dtype;
}

static bool check_dtypes(hp_ctx *c, const op_call *call, hp_dtype dtype) {
    const elementwise *family = call->op->family;
    if (!elementwise_has_loop(family->loops, dtype_widened(dtype)) ||
        (dtype == HP_BOOL && family->refuses_bool))
        return REJECT(c, "is not defined for %s", dtype_name(dtype));
    for (int i = 0; i < call->input_count; i++) {
        const tensor *input = call->inputs[i];
        if (i < family->conditions && input->dtype != HP_BOOL)
            return REJECT(c, "the condition must be bool, not %s", tensor_summary(input).text);
        if (dtype == HP_COMPLEX64 && input->dtype == HP_FLOAT64 && input->shape.rank > 0)
            return REJECT(c, NO_COMPLEX128);
    }
    return true;
}

bool elementwise_infer(hp_ctx *c, op_call *call) {
    const elementwise *family = call->op->family;
    shape all = call->inputs[0]->shape;
    for (int i = 1; i < call->input_count; i++) {
        const shape *next = &call->inputs[i]->shape;
        if (!shape_equal(&all, next) && !shape_broadcast(&all, next))
            return REJECT(c, "shapes do not broadcast, %s and %s", shape_describe(&all).text,
                          shape_describe(next).text);
    }
    hp_dtype dtype = common_dtype(call);
    if (!check_dtypes(c, call, dtype))
        return false;
    if (family->result == RESULT_BOOL)
        dtype = HP_BOOL;
    if (family->result == RESULT_REAL && dtype == HP_COMPLEX64)
        dtype = HP_FLOAT32;
    tensor *output = op_add_output(c, call, dtype, &all);
    if (output)
        output->is_number = dtype != HP_BOOL && is_all_numbers(call);
    return output != NULL;
}

bool elementwise_kernel(hp_ctx *c, const op_call *call) {
    const elementwise *family = call->op->family;
    hp_dtype dtype =
        dtype_widened(family->result >= RESULT_REAL ? common_dtype(call) : call->outputs[0]->dtype);
    bool is_on_numbers = dtype == HP_FLOAT64 && family->loops->on_numbers && is_all_numbers(call);
    tensor_map(c, is_on_numbers ? family->loops->on_numbers : family->loops, dtype,
               call->outputs[0], call->inputs, call->input_count);
    return true;
}
