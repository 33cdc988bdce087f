/* The public calls that read a tensor's elements. They gather a DTensor first. */
#include <math.h>

#include "tensor/copy.h"
#include "tensor/dtensor/redistribute.h"

double hp_tensor_item(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    if (found && (tensor_count(found) != 1 || found->dtype == HP_COMPLEX64))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "hp_tensor_item needs one real element, not %s",
                      tensor_summary(found).text);
    double value = NAN;
    hp_tensor_read(c, t, &value, HP_FLOAT64, 1);
    return value;
}

hp_status hp_tensor_read(hp_ctx *c, hp_tensor t, void *data, hp_dtype dtype, int64_t count) {
    const tensor *found = tensor_check_transfer(c, t, data, dtype, count);
    if (!found)
        return hp_check(c);
    storage holder;
    tensor buffer = tensor_over(&holder, data, dtype, &found->shape);
    tensor *whole = found->layout ? redistribute_to_plain(c, found, "read") : NULL;
    if (ctx_ok(c))
        tensor_copy(c, &buffer, whole ? whole : found);
    object_release(c, whole);
    c->tensor->data_reads++;
    return c->status;
}
