/* Shares memory with the caller in both directions, as torch.from_blob and data_ptr do. */
#include "runtime/sized.h"
#include "tensor/compact.h"
#include "tensor/tensor.h"

typedef struct wrapped_storage {
    storage base;
    void *payload;
    hp_destructor destroy;
} wrapped_storage;

static void finalize(hp_ctx *c, void *object_pointer) {
    (void)c;
    wrapped_storage *self = object_pointer;
    if (self->destroy)
        self->destroy(self->payload);
}

static bool take_strides(hp_ctx *c, tensor *t, const int64_t *strides) {
    double extent = 1;
    for (int dimension = 0; strides && dimension < t->shape.rank; dimension++) {
        t->strides[dimension] = strides[dimension];
        extent += (double)strides[dimension] * (double)t->shape.sizes[dimension];
        if (strides[dimension] < 0 || extent > 0x1p56)
            return REJECT(c, "cannot wrap memory with the strides %s",
                          phrase_shape(strides, (size_t)t->shape.rank).text);
    }
    return true;
}

static bool check_address(hp_ctx *c, const void *data, hp_dtype dtype) {
    size_t alignment = dtype_size(dtype == HP_COMPLEX64 ? HP_FLOAT32 : dtype);
    return ctx_require(c, data, "the memory to wrap") &&
           ((uintptr_t)data % alignment == 0 ||
            REJECT(c, "memory for %s must be aligned to %zu bytes", dtype_name(dtype), alignment));
}

hp_tensor hp_tensor_wrap(hp_ctx *c, void *data, hp_dtype dtype, const int64_t *sizes, int64_t rank,
                         const hp_tensor_wrap_options *given) {
    hp_tensor_wrap_options options;
    shape of;
    tensor *t = NULL;
    if (SIZED_READ(c, &options, given, "hp_tensor_wrap_options") &&
        shape_read(c, sizes, rank, 0, &of) && dtype_check(c, dtype) &&
        check_address(c, data, dtype))
        t = tensor_describe(c, dtype, &of);
    wrapped_storage *memory = t && take_strides(c, t, options.strides)
                                  ? object_create(c, sizeof *memory, finalize)
                                  : NULL;
    if (memory) {
        memory->base.device = &cpu_device;
        memory->base.data = data;
        memory->base.serial = ++c->tensor->storages_made;
        memory->base.is_foreign = true;
        memory->payload = options.payload;
        memory->destroy = options.destroy;
        t->storage = &memory->base;
    } else if (options.destroy) {
        options.destroy(options.payload);
    }
    return scope_adopt(c, t);
}

void *hp_tensor_data(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    if (found && found->layout)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s is a DTensor; take hp_dtensor_to_local of it first",
                      tensor_summary(found).text);
    if (!found || !ctx_ok(c) || !tensor_check_has_data(c, found) ||
        !compact_refuse(c, found, "give its memory"))
        return NULL;
    c->tensor->data_reads++;
    found->storage->is_uninitialized = false;
    return tensor_host_data(c, found);
}

int64_t hp_tensor_stride(hp_ctx *c, hp_tensor t, int64_t dimension) {
    const tensor *found = tensor_of(c, t);
    int index;
    return found && shape_dimension(c, found->shape.rank, dimension, &index) &&
                   found->shape.rank > 0
               ? found->strides[index]
               : 0;
}
