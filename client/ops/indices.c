/* Checks indices before a kernel trusts them. */
#include "ops/indices.h"

#include <inttypes.h>

bool indices_check_dtype(hp_ctx *c, const tensor *indices, const char *what) {
    return dtype_kind_of(indices->dtype) == KIND_INTEGER ||
           REJECT(c, "each %s must be an integer, but they are %s", what,
                  tensor_summary(indices).text);
}

bool indices_check_range(hp_ctx *c, const tensor *indices, int64_t limit, const int64_t *exempt,
                         const char *what) {
    const int64_t *values = tensor_host_data(c, indices);
    int64_t count = tensor_count(indices);
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++) /* without a branch, as all are usually in range */
        signs |= (uint64_t)values[i] | ((uint64_t)limit - 1 - (uint64_t)values[i]);
    for (int64_t i = 0; signs > INT64_MAX && i < count; i++)
        if ((values[i] < 0 || values[i] >= limit) && !(exempt && values[i] == *exempt))
            return REJECT(c, "%s %" PRId64 ", at position %" PRId64 ", is outside 0 to %" PRId64,
                          what, values[i], i, limit - 1);
    return true;
}
