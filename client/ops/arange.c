/* arange: a tensor of consecutive integers. */
#include "autograd/dispatch/dispatch.h"
#include "kernels/math/indexing.h"

typedef struct arange_attributes {
    int64_t start;
    int64_t stop;
} arange_attributes;

static bool infer(hp_ctx *c, op_call *call) {
    const arange_attributes *a = call->attributes;
    shape result = {.rank = 1};
    if (a->stop < a->start || __builtin_sub_overflow(a->stop, a->start, &result.sizes[0]))
        return REJECT(c, "cannot count from %lld up to %lld", (long long)a->start,
                      (long long)a->stop);
    return op_add_output(c, call, HP_INT64, &result);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    const arange_attributes *a = call->attributes;
    kernel_arange(c, tensor_data(call->outputs[0]), a->start, a->stop);
    return true;
}

OP_DEFINE(arange, sizeof(arange_attributes), .infer = infer, .kernel = kernel,
          .runs_on_gpu = op_gpu_has_dtypes,
          OP_SAMPLES({"", "torch.arange(-2, 5)", &(arange_attributes){.start = -2, .stop = 5}},
                     {"", "torch.arange(3, 3)", &(arange_attributes){.start = 3, .stop = 3}}));

hp_tensor hp_arange(hp_ctx *c, int64_t start, int64_t stop) {
    return op_apply(c, &arange_op, &(arange_attributes){.start = start, .stop = stop}, NULL, 0);
}
