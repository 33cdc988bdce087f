/* Arranges a tensor for a reduction, or other work along some of its dimensions. */
#include "autograd/builtin/reduction.h"

#include "autograd/builtin/reshape.h"

static bool is_one_run(dimension_set set) {
    return ((set + (set & -set)) & set) == 0;
}

/* Moves the chosen dimensions of a view to the end. */
static void gather_last(tensor *view, const tensor *t, dimension_set over) {
    int next = 0;
    for (int chosen = 0; chosen <= 1; chosen++) {
        for (int dimension = 0; dimension < t->shape.rank; dimension++) {
            if (dimension_set_has(over, dimension) != chosen)
                continue;
            view->shape.sizes[next] = t->shape.sizes[dimension];
            view->strides[next++] = t->strides[dimension];
        }
    }
}

bool reduction_view_create(hp_ctx *c, tensor *t, dimension_set over, hp_dtype dtype,
                           reduction_view *out) {
    tensor *view = tensor_alias(c, t);
    if (!view)
        return false;
    int count = __builtin_popcount(over);
    int first = t->shape.rank - count;
    if (over != 0 && is_one_run(over))
        first = __builtin_ctz(over);
    else
        gather_last(view, t, over);
    const shape *arranged = &view->shape;
    *out = (reduction_view){.values = tensor_dense(c, view, dtype),
                            .outer = shape_count_between(arranged, 0, first),
                            .length = shape_count_between(arranged, first, first + count),
                            .inner = shape_count_between(arranged, first + count, arranged->rank)};
    object_release(c, view);
    return out->values != NULL;
}

shape reduction_result_shape(const shape *of, dimension_set over, bool keep) {
    shape result = {0};
    for (int dimension = 0; dimension < of->rank; dimension++) {
        if (!dimension_set_has(over, dimension))
            result.sizes[result.rank++] = of->sizes[dimension];
        else if (keep)
            result.sizes[result.rank++] = 1;
    }
    return result;
}

hp_tensor reduction_unsqueeze(hp_ctx *c, hp_tensor reduced, const shape *original,
                              dimension_set over) {
    shape kept = reduction_result_shape(original, over, true);
    return builtin_reshape(c, reduced, &kept);
}

bool reduction_read(hp_ctx *c, const char *op_name, hp_tensor x, const int64_t *dimensions,
                    int64_t count, reduction_attributes *out) {
    const tensor *found = op_begin(c, op_name, x);
    return found && shape_dimensions(c, found->shape.rank, dimensions, count, &out->over);
}

bool reduction_read_dimension(hp_ctx *c, const char *op_name, hp_tensor x, int64_t given,
                              int *out) {
    const tensor *found = op_begin(c, op_name, x);
    if (found && found->shape.rank == 0)
        return REJECT(c, "a scalar has no dimension to work along");
    return found && shape_dimension(c, found->shape.rank, given, out);
}
