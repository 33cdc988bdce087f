/* Anomaly detection: looks for the first NaN in an op's results. */
#include "autograd/op/anomaly.h"

#include "kernels/math/search.h"
#include "tensor/copy.h"
#include "tensor/transfer.h"

static bool has_nan(hp_ctx *c, tensor *t) {
    if (!t || tensor_is_meta(t) || !dtype_is_differentiable(t->dtype))
        return false;
    tensor local = tensor_local(t);
    tensor *dense = t->layout ? tensor_clone(c, &local, dtype_widened(t->dtype))
                              : tensor_dense(c, t, dtype_widened(t->dtype));
    if (!dense)
        return false;
    host_staging staged = host_staging_begin(c, dense, HOST_READ);
    bool found = staged.data && kernel_has_nan(dense->dtype, staged.data, tensor_count(dense));
    host_staging_end(c, &staged);
    object_release(c, dense);
    return found;
}

void anomaly_check(hp_ctx *c, tensor *result, const char *role, int index, tensor *const *inputs,
                   int input_count) {
    if (!ctx_ok(c) || !has_nan(c, result))
        return;
    for (int i = 0; i < input_count; i++)
        if (has_nan(c, inputs[i]))
            ctx_set_error(c, HP_ERROR_NUMERIC, "input %d has a NaN that no checked op made", i);
    ctx_set_error(c, HP_ERROR_NUMERIC, "made the first NaN, in %s %d (%s)", role, index,
                  tensor_summary(result).text);
}
