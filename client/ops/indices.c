/* Checks the dtype and the range of indices, and words the errors. */
#include "ops/indices.h"

#include <inttypes.h>

#include "kernels/math/search.h"
#include "tensor/transfer.h"

bool indices_check_dtype(hp_ctx *c, const tensor *indices, const char *what) {
    return dtype_kind_of(indices->dtype) == KIND_INTEGER ||
           REJECT(c, "each %s must be an integer, but they are %s", what,
                  tensor_summary(indices).text);
}

bool indices_check_range(hp_ctx *c, const tensor *indices, int64_t limit, const int64_t *exempt,
                         const char *what) {
    const int64_t *values = tensor_host_values(c, indices);
    if (!ctx_ok(c))
        return false;
    int64_t at = kernel_find_out_of_range(values, tensor_count(indices), limit, exempt);
    return at < 0 || REJECT(c, "%s %" PRId64 ", at position %" PRId64 ", is outside 0 to %" PRId64,
                            what, values[at], at, limit - 1);
}
