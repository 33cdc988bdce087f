/* Copies, fills and maps tensors, by describing them to the strided loops of kernels/. */
#include "tensor/copy.h"

#include <inttypes.h>

#include "tensor/compact.h"

static void describe_array(hp_ctx *c, map_array *array, const tensor *t, int rank) {
    array->data = tensor_host_data(c, t);
    array->dtype = t->dtype;
    int missing = rank - t->shape.rank;
    for (int dimension = 0; dimension < rank; dimension++) {
        bool is_broadcast = dimension < missing || t->shape.sizes[dimension - missing] == 1;
        array->strides[dimension] = is_broadcast ? 0 : t->strides[dimension - missing];
    }
}

static void map_locally(hp_ctx *c, map_loop *loop, hp_dtype dtype, const tensor *out,
                        tensor *const *inputs, int input_count) {
    tensor locals[1 + MAP_MAX_INPUTS] = {tensor_local(out)};
    tensor *pointers[MAP_MAX_INPUTS];
    for (int i = 0; i < input_count; i++) {
        bool is_scalar = !inputs[i]->layout && inputs[i]->shape.rank == 0;
        if (!is_scalar &&
            (inputs[i]->layout != out->layout || !shape_equal(&inputs[i]->shape, &out->shape))) {
            ctx_set_error(c, HP_ERROR_ARGUMENT, "cannot use %s to fill %s",
                          tensor_summary(inputs[i]).text, tensor_summary(out).text);
            return;
        }
        locals[1 + i] = tensor_local(inputs[i]);
        pointers[i] = &locals[1 + i];
    }
    tensor_map(c, loop, dtype, locals, pointers, input_count);
}

/* Maps with a widened copy in place of the input number `compact`. */
static void map_widened(hp_ctx *c, map_loop *loop, hp_dtype dtype, const tensor *out,
                        tensor *const *inputs, int input_count, int compact) {
    tensor *replaced[MAP_MAX_INPUTS];
    for (int i = 0; i < input_count; i++)
        replaced[i] = inputs[i];
    replaced[compact] = compact_widen(c, inputs[compact], &cpu_device);
    if (replaced[compact])
        tensor_map(c, loop, dtype, out, replaced, input_count);
    object_release(c, replaced[compact]);
}

void tensor_map(hp_ctx *c, map_loop *loop, hp_dtype dtype, const tensor *out, tensor *const *inputs,
                int input_count) {
    if (!compact_refuse(c, out, "be changed") || tensor_is_meta(out))
        return;
    bool has_layouts = out->layout;
    for (int i = 0; i < input_count; i++) {
        if (!tensor_check_has_data(c, inputs[i]))
            return;
        if (compact_format(inputs[i]) != GEMM_NATIVE) {
            map_widened(c, loop, dtype, out, inputs, input_count, i);
            return;
        }
        has_layouts = has_layouts || inputs[i]->layout;
    }
    if (has_layouts) {
        map_locally(c, loop, dtype, out, inputs, input_count);
        return;
    }
    map m;
    m.loop = loop;
    m.loop_dtype = dtype;
    m.input_count = input_count;
    m.rank = out->shape.rank;
    for (int dimension = 0; dimension < m.rank; dimension++)
        m.sizes[dimension] = out->shape.sizes[dimension];
    describe_array(c, &m.arrays[0], out, m.rank);
    for (int i = 0; i < input_count; i++)
        describe_array(c, &m.arrays[1 + i], inputs[i], m.rank);
    map_run(c, &m);
}

void tensor_copy(hp_ctx *c, const tensor *to, const tensor *from) {
    tensor_map(c, NULL, to->dtype, to, &(tensor *){(tensor *)from}, 1);
}

void tensor_fill(hp_ctx *c, const tensor *t, double value) {
    storage holder;
    tensor number = tensor_over(&holder, &value, HP_FLOAT64, &(shape){0});
    tensor_copy(c, t, &number);
}

tensor *tensor_clone(hp_ctx *c, const tensor *t, hp_dtype dtype) {
    tensor *copy = tensor_create_laid_out(c, dtype, &t->shape, t->layout, tensor_device(t));
    if (copy)
        tensor_copy(c, copy, t);
    return copy;
}

tensor *tensor_dense(hp_ctx *c, tensor *t, hp_dtype dtype) {
    bool is_dense = t->dtype == dtype && tensor_is_row_major(t) && !tensor_is_compact(t);
    return is_dense ? object_retain(t) : tensor_clone(c, t, dtype);
}

tensor tensor_over(storage *holder, const void *data, hp_dtype dtype, const shape *of) {
    *holder = (storage){.device = &cpu_device, .data = (void *)data};
    tensor t = {.storage = holder, .dtype = dtype, .shape = *of};
    tensor_make_row_major(&t);
    return t;
}

const tensor *tensor_check_transfer(hp_ctx *c, hp_tensor t, const void *data, hp_dtype dtype,
                                    int64_t count) {
    const tensor *found = tensor_of(c, t);
    if (!found || !dtype_check(c, dtype))
        return NULL;
    if (count != tensor_count(found))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a buffer of %" PRId64 " elements does not match %s",
                      count, tensor_summary(found).text);
    return ctx_ok(c) && count > 0 && ctx_require(c, data, "the buffer") ? found : NULL;
}
