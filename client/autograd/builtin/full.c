/* The full op: a tensor of one value. */
#include "autograd/builtin/full.h"

typedef struct full_attributes {
    spec result;
    double value;
} full_attributes;

static bool infer(hp_ctx *c, op_call *call) {
    const spec *result = &((const full_attributes *)call->attributes)->result;
    return dtype_check(c, result->dtype) && op_add_output_like(c, call, result);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    tensor_fill(c, call->outputs[0], ((const full_attributes *)call->attributes)->value);
    return true;
}

OP_DEFINE(full, sizeof(full_attributes), .infer = infer, .kernel = kernel,
          .runs_on_gpu = op_gpu_has_dtypes, .localize = op_localize_spec,
          OP_SAMPLES({"", "torch.full((2, 3), 1.5)",
                      &(full_attributes){
                          .result = {.dtype = HP_FLOAT32, .shape = {.rank = 2, .sizes = {2, 3}}},
                          .value = 1.5}},
                     {"", "torch.tensor(-7)",
                      &(full_attributes){.result = {.dtype = HP_INT64}, .value = -7}}));

hp_tensor builtin_full(hp_ctx *c, double value, const spec *like) {
    return op_apply(c, &full_op, &(full_attributes){.result = *like, .value = value}, NULL, 0);
}

hp_tensor hp_full(hp_ctx *c, double value, hp_dtype dtype, const int64_t *sizes, int64_t rank) {
    spec result = {.dtype = dtype};
    return shape_read(c, sizes, rank, 0, &result.shape) ? builtin_full(c, value, &result) : POISON;
}
