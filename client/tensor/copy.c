/* Copies, fills and maps tensors, by describing them to the strided loops of kernels/. */
#include "tensor/copy.h"

#include <inttypes.h>

#include "device/gpu.h"
#include "tensor/compact.h"

static void describe_array(map_array *array, const tensor *t, int rank) {
    array->data = tensor_data(t);
    array->dtype = t->dtype;
    array->is_host_scalar = tensor_is_host_scalar(t);
    int missing = rank - t->shape.rank;
    for (int dimension = 0; dimension < rank; dimension++) {
        bool is_broadcast = dimension < missing || t->shape.sizes[dimension - missing] == 1;
        array->strides[dimension] = is_broadcast ? 0 : t->strides[dimension - missing];
    }
}

/* ---- Between devices ---- */

/* Whether a copy between the two is one of bytes. */
static bool lie_alike(const tensor *a, const tensor *b) {
    return a->dtype == b->dtype && tensor_count(a) == tensor_count(b) && tensor_is_row_major(a) &&
           tensor_is_row_major(b);
}

static size_t byte_offset(const tensor *t) {
    return (size_t)t->offset * dtype_size(t->dtype);
}

/* Copies by way of a row-major tensor on `where`, which has the shape of `from`. */
static void copy_through(hp_ctx *c, const tensor *to, const tensor *from, hp_dtype dtype,
                         const device *where) {
    tensor *between = tensor_create_on(c, dtype, &from->shape, where);
    if (between)
        tensor_copy(c, between, from);
    if (between && ctx_ok(c))
        tensor_copy(c, to, between);
    object_release(c, between);
}

/* Copies from a GPU to another device. The GPU gathers the elements, and the host converts them. */
static void copy_from_gpu(hp_ctx *c, const tensor *to, const tensor *from) {
    tensor mirrored = *from;
    mirrored.storage = storage_mirror(from->storage);
    if (mirrored.storage)
        tensor_copy(c, to, &mirrored);
    else if (!tensor_is_row_major(from))
        copy_through(c, to, from, from->dtype, tensor_device(from));
    else if (tensor_is_on_gpu(to) || !lie_alike(to, from))
        copy_through(c, to, from, from->dtype, &cpu_device);
    else
        storage_download(c, from->storage, byte_offset(from), tensor_data(to), tensor_bytes(to));
}

/* Copies from the CPU to a GPU. The host converts the elements, and the GPU spreads them. */
static void copy_to_gpu(hp_ctx *c, const tensor *to, const tensor *from) {
    if (lie_alike(to, from))
        storage_upload(c, to->storage, byte_offset(to), tensor_data(from), tensor_bytes(to));
    else if (to->dtype != from->dtype || !tensor_is_row_major(from))
        copy_through(c, to, from, to->dtype, &cpu_device);
    else
        copy_through(c, to, from, to->dtype, tensor_device(to));
}

/* The bytes from a tensor's first element to the end of its last. */
static size_t span_bytes(const tensor *t) {
    int64_t elements = 1;
    for (int dimension = 0; dimension < t->shape.rank; dimension++)
        elements += (t->shape.sizes[dimension] - 1) * t->strides[dimension];
    return tensor_count(t) > 0 ? (size_t)elements * dtype_size(t->dtype) : 0;
}

/* A tensor on the CPU with the same strides, and if `is_read` with the same bytes. It takes no
 * kernel to make. */
static tensor *span_on_host(hp_ctx *c, const tensor *t, bool is_read) {
    tensor *twin = tensor_alias_in(c, t, storage_create(c, span_bytes(t), &cpu_device));
    if (!twin)
        return NULL;
    twin->offset = 0;
    if (is_read)
        storage_download(c, t->storage, byte_offset(t), tensor_data(twin), span_bytes(t));
    return twin;
}

/* Runs a loop that the output's GPU has no kernel for. */
static void map_on_host(hp_ctx *c, const elementwise_loops *loops, hp_dtype dtype,
                        const tensor *out, tensor *const *inputs, int input_count) {
    gpu_note_host_op(c, tensor_device(out)->gpu, loops ? "an elementwise loop" : "a conversion");
    tensor *twins[MAP_MAX_INPUTS];
    for (int i = 0; i < input_count; i++)
        twins[i] = span_on_host(c, inputs[i], true);
    tensor *result = span_on_host(c, out, !tensor_is_row_major(out));
    if (ctx_ok(c)) {
        tensor_map(c, loops, dtype, result, twins, input_count);
        storage_upload(c, out->storage, byte_offset(out), tensor_data(result), span_bytes(out));
    }
    object_release(c, result);
    for (int i = 0; i < input_count; i++)
        object_release(c, twins[i]);
}

/* ---- Maps ---- */

static void map_locally(hp_ctx *c, const elementwise_loops *loops, hp_dtype dtype,
                        const tensor *out, tensor *const *inputs, int input_count) {
    tensor local_out = tensor_local(out);
    tensor locals[MAP_MAX_INPUTS];
    tensor *pointers[MAP_MAX_INPUTS];
    for (int i = 0; i < input_count; i++) {
        bool is_scalar = !inputs[i]->layout && inputs[i]->shape.rank == 0;
        if (!is_scalar &&
            (inputs[i]->layout != out->layout || !shape_equal(&inputs[i]->shape, &out->shape))) {
            ctx_set_error(c, HP_ERROR_ARGUMENT, "cannot use %s to fill %s",
                          tensor_summary(inputs[i]).text, tensor_summary(out).text);
            return;
        }
        locals[i] = tensor_local(inputs[i]);
        pointers[i] = &locals[i];
    }
    tensor_map(c, loops, dtype, &local_out, pointers, input_count);
}

/* Maps with a widened copy in place of the input number `compact`. */
static void map_widened(hp_ctx *c, const elementwise_loops *loops, hp_dtype dtype,
                        const tensor *out, tensor *const *inputs, int input_count, int compact) {
    tensor *replaced[MAP_MAX_INPUTS];
    for (int i = 0; i < input_count; i++)
        replaced[i] = inputs[i];
    replaced[compact] = compact_widen(c, inputs[compact], tensor_device(inputs[compact]));
    if (replaced[compact])
        tensor_map(c, loops, dtype, out, replaced, input_count);
    object_release(c, replaced[compact]);
}

/* Maps plain tensors on one device, with any host scalars. */
static void map_on_device(hp_ctx *c, const elementwise_loops *loops, hp_dtype dtype,
                          const tensor *out, tensor *const *inputs, int input_count) {
    map m;
    m.loops = loops;
    m.loop_dtype = dtype;
    m.input_count = input_count;
    m.rank = out->shape.rank;
    for (int dimension = 0; dimension < m.rank; dimension++)
        m.sizes[dimension] = out->shape.sizes[dimension];
    describe_array(&m.arrays[0], out, m.rank);
    for (int i = 0; i < input_count; i++)
        describe_array(&m.arrays[1 + i], inputs[i], m.rank);
    gpu *where = tensor_device(out)->gpu;
    if (where && !map_runs_on_gpu(&m)) {
        map_on_host(c, loops, dtype, out, inputs, input_count);
        return;
    }
    if (where)
        storage_set_mirror(c, out->storage, NULL);
    gpu *before = gpu_make_current(c, where);
    map_run(c, &m);
    gpu_make_current(c, before);
}

void tensor_map(hp_ctx *c, const elementwise_loops *loops, hp_dtype dtype, const tensor *out,
                tensor *const *inputs, int input_count) {
    if (!compact_refuse(c, out, "be changed") || tensor_is_meta(out))
        return;
    bool has_layouts = out->layout;
    const tensor *elsewhere = NULL;
    for (int i = 0; i < input_count; i++) {
        if (!tensor_check_has_data(c, inputs[i]))
            return;
        if (compact_format(inputs[i]) != GEMM_NATIVE) {
            map_widened(c, loops, dtype, out, inputs, input_count, i);
            return;
        }
        has_layouts = has_layouts || inputs[i]->layout;
        if (tensor_device(inputs[i]) != tensor_device(out) && !tensor_is_host_scalar(inputs[i]))
            elsewhere = inputs[i];
    }
    if (has_layouts)
        map_locally(c, loops, dtype, out, inputs, input_count);
    else if (!elsewhere)
        map_on_device(c, loops, dtype, out, inputs, input_count);
    else if (loops)
        tensor_refuse_devices(c, out, elsewhere);
    else
        (tensor_is_on_gpu(elsewhere) ? copy_from_gpu : copy_to_gpu)(c, out, elsewhere);
}

/* ---- Copies ---- */

void tensor_copy(hp_ctx *c, const tensor *to, const tensor *from) {
    tensor_map(c, NULL, to->dtype, to, &(tensor *){(tensor *)from}, 1);
}

static bool can_be_mirrored(const tensor *to, const tensor *from) {
    return tensor_is_on_gpu(to) && !dtype_is_differentiable(to->dtype) &&
           tensor_has_host_values(from) && tensor_is_row_major(to) &&
           tensor_local_bytes(to) == to->storage->bytes;
}

void tensor_copy_mirrored(hp_ctx *c, const tensor *to, const tensor *from) {
    if (!can_be_mirrored(to, from)) {
        tensor_copy(c, to, from);
        return;
    }
    tensor mirrored = *to;
    mirrored.storage = storage_create(c, to->storage->bytes, &cpu_device);
    if (!mirrored.storage)
        return;
    tensor_copy(c, &mirrored, from);
    if (storage_upload(c, to->storage, 0, mirrored.storage->data, to->storage->bytes))
        storage_set_mirror(c, to->storage, mirrored.storage);
    object_release(c, mirrored.storage);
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
    if (t->dtype == dtype && tensor_is_row_major(t) && !tensor_is_compact(t))
        return object_retain(t);
    tensor *copy = tensor_create_laid_out(c, dtype, &t->shape, t->layout, tensor_device(t));
    if (copy)
        tensor_copy_mirrored(c, copy, t);
    return copy;
}

tensor tensor_over(storage *holder, const void *data, hp_dtype dtype, const shape *of) {
    /* The holder has a reference of its own, so that releasing an alias does not free it. */
    *holder = (storage){.base = {.references = 1}, .device = &cpu_device, .data = (void *)data};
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
