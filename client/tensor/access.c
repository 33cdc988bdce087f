/* The public calls that make tensors, and ask for their shape, dtype and device. */
#include <string.h>

#include "tensor/tensor.h"

/* The caller's data need not be aligned, so it is only ever copied as bytes. */
static void fill_from(hp_ctx *c, const tensor *t, const void *data) {
    size_t bytes = t->storage->bytes;
    if (!storage_upload(c, t->storage, 0, data, bytes) || !tensor_is_on_gpu(t) ||
        dtype_is_differentiable(t->dtype))
        return;
    storage *mirror = storage_create(c, bytes, &cpu_device);
    if (mirror && storage_upload(c, mirror, 0, data, bytes))
        storage_set_mirror(c, t->storage, mirror);
    object_release(c, mirror);
}

hp_tensor hp_tensor_from(hp_ctx *c, const void *data, hp_dtype dtype, const int64_t *sizes,
                         int64_t rank) {
    shape of;
    if (!shape_read(c, sizes, rank, 0, &of) || !dtype_check(c, dtype))
        return POISON;
    tensor *t = tensor_create_on(c, dtype, &of, tensor_default_device(c));
    if (t && tensor_count(t) > 0 && ctx_require(c, data, "a tensor's data"))
        fill_from(c, t, data);
    return scope_adopt(c, t);
}

hp_tensor hp_tensor_empty(hp_ctx *c, const char *device_given, hp_dtype dtype, const int64_t *sizes,
                          int64_t rank) {
    shape of;
    const device *where;
    if (!shape_read(c, sizes, rank, 0, &of) || !dtype_check(c, dtype) ||
        !tensor_parse_device(c, device_given, &where))
        return POISON;
    return scope_adopt(c, tensor_create_on(c, dtype, &of, where));
}

static hp_tensor make_number(hp_ctx *c, const void *value, hp_dtype dtype) {
    tensor *t = ctx_ok(c) ? tensor_create(c, dtype, &(shape){0}) : NULL;
    if (!t)
        return POISON;
    t->is_number = true;
    memcpy(tensor_host_data(c, t), value, sizeof(int64_t));
    return scope_adopt(c, t);
}

hp_tensor hp_number(hp_ctx *c, double value) {
    return make_number(c, &value, HP_FLOAT64);
}

hp_tensor hp_integer(hp_ctx *c, int64_t value) {
    return make_number(c, &value, HP_INT64);
}

int64_t hp_tensor_rank(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found ? found->shape.rank : 0;
}

int64_t hp_tensor_size(hp_ctx *c, hp_tensor t, int64_t dimension) {
    const tensor *found = tensor_of(c, t);
    int index;
    if (!found || !shape_dimension(c, found->shape.rank, dimension, &index))
        return 0;
    return found->shape.rank > 0 ? found->shape.sizes[index] : 1;
}

int64_t hp_tensor_count(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found ? tensor_count(found) : 0;
}

hp_dtype hp_tensor_dtype(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found ? found->dtype : HP_NO_DTYPE;
}

const char *hp_tensor_device(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found ? tensor_device(found)->name : "";
}

int64_t hp_tensor_bytes(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found ? (int64_t)tensor_bytes(found) : 0;
}

const hp_layout *hp_tensor_layout(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found ? found->layout : NULL;
}
