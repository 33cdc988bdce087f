/* Anomaly detection: looks for the first NaN in an op's results. */
#include "autograd/op/anomaly.h"

#include <math.h>

#include "tensor/copy.h"

static bool has_nan(hp_ctx *c, tensor *t) {
    if (!t || tensor_is_meta(t) || !dtype_is_differentiable(t->dtype))
        return false;
    tensor local = tensor_local(t);
    tensor *dense = t->layout ? tensor_clone(c, &local, dtype_widened(t->dtype))
                              : tensor_dense(c, t, dtype_widened(t->dtype));
    int64_t count = dense ? tensor_count(dense) * (t->dtype == HP_COMPLEX64 ? 2 : 1) : 0;
    bool found = false;
    for (int64_t i = 0; i < count && !found; i++)
        found = t->dtype == HP_FLOAT64 ? isnan(((double *)tensor_host_data(c, dense))[i])
                                       : isnan(((float *)tensor_host_data(c, dense))[i]);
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
