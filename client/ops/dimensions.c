/* flatten, squeeze, unsqueeze, select and stack: ops that join, remove and add dimensions. */
#include <inttypes.h>

#include "autograd/builtin/reduction.h"
#include "autograd/builtin/reshape.h"

hp_tensor hp_flatten(hp_ctx *c, hp_tensor x, int64_t first, int64_t last) {
    const tensor *found = op_begin(c, "flatten", x);
    int from;
    int to;
    if (!found || !shape_dimension(c, found->shape.rank, first, &from) ||
        !shape_dimension(c, found->shape.rank, last, &to) ||
        !(from <= to || REJECT(c, "dimension %d comes after %d", from, to)))
        return op_abandon(c);
    const shape *of = &found->shape;
    shape result = shape_prefix(of, from);
    result.sizes[result.rank++] = of->rank > 0 ? shape_count_between(of, from, to + 1) : 1;
    for (int dimension = to + 1; dimension < of->rank; dimension++)
        result.sizes[result.rank++] = of->sizes[dimension];
    return builtin_reshape(c, x, &result);
}

/* As in PyTorch, squeeze leaves a dimension whose size is not 1. */
hp_tensor hp_squeeze(hp_ctx *c, hp_tensor x, int64_t dimension) {
    const tensor *found = op_begin(c, "squeeze", x);
    int along;
    if (!found || !shape_dimension(c, found->shape.rank, dimension, &along))
        return op_abandon(c);
    shape result = reduction_result_shape(&found->shape,
                                          found->shape.sizes[along] == 1 ? 1U << along : 0, false);
    return builtin_reshape(c, x, &result);
}

hp_tensor hp_unsqueeze(hp_ctx *c, hp_tensor x, int64_t dimension) {
    const tensor *found = op_begin(c, "unsqueeze", x);
    int along;
    if (!found || !shape_dimension(c, found->shape.rank + 1, dimension, &along) ||
        !(found->shape.rank < HP_MAX_RANK ||
          REJECT(c, "a tensor can have only %d dimensions", HP_MAX_RANK)))
        return op_abandon(c);
    shape result = shape_prefix(&found->shape, along);
    result.sizes[result.rank++] = 1;
    for (int old = along; old < found->shape.rank; old++)
        result.sizes[result.rank++] = found->shape.sizes[old];
    return builtin_reshape(c, x, &result);
}

hp_tensor hp_select(hp_ctx *c, hp_tensor x, int64_t dimension, int64_t index) {
    int along;
    if (!reduction_read_dimension(c, "select", x, dimension, &along))
        return op_abandon(c);
    int64_t size = hp_tensor_size(c, x, along);
    if (index < -size || index >= size) {
        ctx_set_error(c, HP_ERROR_ARGUMENT, "index %" PRId64 " is outside a size of %" PRId64,
                      index, size);
        return op_abandon(c);
    }
    int64_t start = index < 0 ? index + size : index;
    scope opened = scope_open(c);
    return scope_close_returning(c, opened,
                                 hp_squeeze(c, hp_slice(c, x, along, start, start + 1, 1), along));
}

hp_tensor hp_stack(hp_ctx *c, const hp_tensor *parts, int64_t count, int64_t dimension) {
    if (!parts || count < 1)
        hp_fail(c, HP_ERROR_ARGUMENT, "stack: there must be at least one part");
    hp_tensor *raised =
        parts && ctx_ok(c) ? memory_array(c, (size_t)count, sizeof(hp_tensor)) : NULL;
    if (!raised)
        return POISON;
    scope opened = scope_open(c);
    for (int64_t i = 0; i < count; i++)
        raised[i] = hp_unsqueeze(c, parts[i], dimension);
    hp_tensor result = scope_close_returning(c, opened, hp_cat(c, raised, count, dimension));
    memory_free(c, raised);
    return result;
}
