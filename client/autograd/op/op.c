/* Helpers that ops share: shape inference, dtype checks, type promotion and local parts. */
#include "autograd/op/op.h"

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

/* An operand of lower priority, such as a scalar beside an array, decides the dtype only if it is
 * of a higher kind. */
static hp_dtype prefer(hp_dtype greater, hp_dtype lesser) {
    if (greater == HP_NO_DTYPE)
        return lesser;
    return lesser != HP_NO_DTYPE && dtype_kind_of(lesser) > dtype_kind_of(greater) ? lesser
                                                                                   : greater;
}

hp_dtype op_promote_dtypes(tensor *const *operands, int count) {
    hp_dtype of_arrays = HP_NO_DTYPE;
    hp_dtype of_scalars = HP_NO_DTYPE;
    hp_dtype of_numbers = HP_NO_DTYPE;
    for (int i = 0; i < count; i++) {
        const tensor *t = operands[i];
        if (t->is_number)
            of_numbers = dtype_promote(of_numbers, t->dtype == HP_FLOAT64 ? HP_FLOAT32 : t->dtype);
        else if (t->shape.rank == 0)
            of_scalars = dtype_promote(of_scalars, t->dtype);
        else
            of_arrays = dtype_promote(of_arrays, t->dtype);
    }
    return prefer(of_arrays, prefer(of_scalars, of_numbers));
}

void op_localize_shape(void *attributes, const shape *outputs) {
    *(shape *)attributes = outputs[0];
}

void op_localize_spec(void *attributes, const shape *outputs) {
    spec *result = attributes;
    *result = (spec){.dtype = result->dtype, .shape = outputs[0]};
}

static bool gpu_has_dtype(hp_dtype dtype) {
    return dtype != HP_FLOAT64 && dtype != HP_COMPLEX64;
}

bool op_gpu_has_dtypes(const op_call *call) {
    for (int i = 0; i < call->input_count; i++) {
        const tensor *input = call->inputs[i];
        if (input && !gpu_has_dtype(input->dtype) &&
            !(call->op->takes_host_scalars && tensor_is_host_scalar(input)))
            return false;
    }
    for (int i = 0; i < call->output_count; i++)
        if (!gpu_has_dtype(call->outputs[i]->dtype))
            return false;
    return true;
}

stripe op_stripe_of_input(const op_call *call, int input, int dimension) {
    int64_t size = call->inputs[input]->shape.sizes[dimension];
    if (!call->whole)
        return (stripe){.blocks = 1, .block_length = size, .start = 0, .count = size};
    return tile_own(call->whole->needed_layouts[input], &call->whole->inputs[input]->shape)
        .stripes[dimension];
}

axis_set op_axes_cutting_input(const op_call *call, int input, int dimension) {
    return call->whole ? layout_axes_cutting(call->whole->needed_layouts[input], dimension) : 0;
}

spec op_spec_of(hp_ctx *c, hp_tensor x) {
    const tensor *found = tensor_of(c, x);
    return found ? (spec){.dtype = found->dtype, .shape = found->shape} : (spec){0};
}

bool op_is_plain_tensor(hp_ctx *c, hp_tensor x) {
    const tensor *found = tensor_of(c, x);
    return found && !found->layout;
}
