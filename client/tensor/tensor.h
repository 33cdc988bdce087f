/* Tensors: strided views of reference-counted storage. Functions that give a tensor give a new
 * reference, or NULL after recording an error. */
#pragma once

#include "tensor/dtypes.h"
#include "tensor/layout.h"
#include "tensor/storage.h"

typedef struct tensor {
    object base;
    storage *storage; /* NULL while the tensor is only a description */
    int64_t offset;   /* like the strides, in elements */
    hp_dtype dtype;
    bool is_number; /* made by hp_number or hp_integer */
    /* A temporary that only stands for another tensor, and so cannot be written to: a view of a
     * DTensor that had to be redistributed, or a parameter that a parallel plan has gathered. */
    bool is_stand_in;
    bool is_on_other_stage;            /* a parameter on meta, which other pipeline stages hold */
    module_path *parameter_path;       /* owned; NULL unless it is a parameter or buffer */
    struct attribute *attributes;      /* owned */
    struct unshard_hook *unshard_hook; /* of a parameter, while a parallel plan has a say in it */
    /* A DTensor has a layout. Its shape is the whole's, and its storage, offset and strides are
     * this worker's part's. */
    const hp_layout *layout;
    /* The context's count of mesh reconfigurations when the tensor got that part. */
    uint64_t mesh_version;
    shape shape;
    int64_t strides[HP_MAX_RANK];

    /* Autograd's part of the tensor. */
    bool requires_grad;
    int output;        /* which of its node's outputs it is */
    struct node *node; /* owned: its grad_fn, a leaf's own node, or NULL */
    struct tensor *grad;
    struct tensor **weak_reference; /* where a weak pointer to it lies, to be cleared at its end */
} tensor;

/* A row-major tensor without storage. */
tensor *tensor_describe(hp_ctx *c, hp_dtype dtype, const shape *of);

/* Gives uninitialized storage to a tensor whose strides leave no gaps. */
bool tensor_allocate(hp_ctx *c, tensor *t, const device *where);

/* An uninitialized row-major tensor, as torch.empty. */
tensor *tensor_create_on(hp_ctx *c, hp_dtype dtype, const shape *of, const device *where);

/* As tensor_create_on, for a DTensor with a layout that fits. NULL gives a plain tensor. */
tensor *tensor_create_laid_out(hp_ctx *c, hp_dtype dtype, const shape *of, const hp_layout *layout,
                               const device *where);

static inline tensor *tensor_create(hp_ctx *c, hp_dtype dtype, const shape *of) {
    return tensor_create_on(c, dtype, of, &cpu_device);
}

static inline const device *tensor_device(const tensor *t) {
    return t->storage->device;
}

static inline bool tensor_is_meta(const tensor *t) {
    return t->storage->device == &meta_device;
}

static inline bool tensor_is_on_gpu(const tensor *t) {
    return storage_is_on_gpu(t->storage);
}

/* Whether the tensor may be an operand on any device. As in PyTorch, that is a number or another
 * tensor without dimensions on the CPU. */
static inline bool tensor_is_host_scalar(const tensor *t) {
    return t->shape.rank == 0 && t->storage->device->has_host_memory;
}

/* Whether the host can read the tensor without waiting: it is on the CPU, or has a mirror. */
static inline bool tensor_has_host_values(const tensor *t) {
    return t->storage->device->has_host_memory || storage_mirror(t->storage);
}

/* Where new tensors with values are made: the default device, but the CPU in place of meta. */
static inline const device *tensor_default_device(const hp_ctx *c) {
    return c->mode.default_device == &meta_device ? &cpu_device : c->mode.default_device;
}

/* As device_parse, but NULL stands for the context's own device. */
bool tensor_parse_device(hp_ctx *c, const char *name, const device **out);

/* Makes the tensor's device the default one, for the constants that will meet it in ops, and gives
 * the default that the caller has to restore. Nothing changes for NULL, a number, or under meta. */
const device *tensor_follow(hp_ctx *c, const tensor *t);

/* Records that an op has operands on both of these devices, and returns false. */
bool tensor_refuse_devices(hp_ctx *c, const tensor *one, const tensor *other);

/* Whether the tensor has data. It records an error for one on meta. */
bool tensor_check_has_data(hp_ctx *c, const tensor *t);

/* A row-major tensor of zeros on the CPU. */
tensor *tensor_create_zeros(hp_ctx *c, hp_dtype dtype, const shape *of);

/* Another tensor with the same view of the same storage, and without any history. */
tensor *tensor_alias(hp_ctx *c, const tensor *t);

/* As tensor_alias, but of other storage, whose reference it takes over. That may be NULL after an
 * error. */
tensor *tensor_alias_in(hp_ctx *c, const tensor *t, storage *contents);

/* What a parameter's unshard hook gives in its place. The innermost scope holds it. */
tensor *tensor_unshard(hp_ctx *c, tensor *value);

/* Records an error for a DTensor whose part is no longer this worker's, as the job's workers have
 * changed. */
bool tensor_check_part(hp_ctx *c, const tensor *t);

/* The tensor behind a handle, borrowed, or NULL after an error. While a parallel plan's model runs,
 * a parameter's handle means what hp_parameter would give, however old it is. */
static inline tensor *tensor_of(hp_ctx *c, hp_tensor handle) {
    tensor *t = scope_resolve(c, handle);
    if (t && t->layout && t->mesh_version != c->comm->mesh_reconfigurations &&
        !tensor_check_part(c, t))
        return NULL;
    return t && t->unshard_hook ? tensor_unshard(c, t) : t;
}

/* A handle in the innermost scope to a tensor that the caller only borrows. NULL stays NULL. */
static inline hp_tensor tensor_new_handle(hp_ctx *c, tensor *t) {
    return t ? scope_adopt(c, object_retain(t)) : NULL;
}

static inline int64_t tensor_count(const tensor *t) {
    return shape_count(&t->shape);
}

static inline size_t tensor_bytes(const tensor *t) {
    return (size_t)tensor_count(t) * dtype_size(t->dtype);
}

/* This worker's part of a DTensor, as a plain tensor on the stack that is not released. A plain
 * tensor is given as it is. */
tensor tensor_local(const tensor *t);

/* Where this worker's part lies in the whole. */
static inline tile tensor_tile(const tensor *t) {
    return t->layout ? tile_own(t->layout, &t->shape) : tile_whole(t->shape.sizes, t->shape.rank);
}

/* The elements in this worker's part. */
int64_t tensor_local_count(const tensor *t);

static inline size_t tensor_local_bytes(const tensor *t) {
    return (size_t)tensor_local_count(t) * dtype_size(t->dtype);
}

/* The address of its first element on its device, for the functions of kernels/ while that device
 * is current. Not for a tensor on meta, where the dispatcher runs no kernel. */
static inline void *tensor_data(const tensor *t) {
    return (char *)t->storage->data + t->offset * (int64_t)dtype_size(t->dtype);
}

static inline void *tensor_data_or_null(const tensor *optional) {
    return optional ? tensor_data(optional) : NULL;
}

/* As tensor_data, for code that follows the pointer: NULL after an error if it is not in host
 * memory. The kernel of an op that never runs on a GPU need not test that. */
static inline void *tensor_host_data(hp_ctx *c, const tensor *t) {
    return storage_host_data(c, t->storage, t->offset * (int64_t)dtype_size(t->dtype));
}

static inline void *tensor_host_data_or_null(hp_ctx *c, const tensor *optional) {
    return optional ? tensor_host_data(c, optional) : NULL;
}

/* Sets the strides of a row-major tensor. */
void tensor_make_row_major(tensor *t);

/* Turns a plain tensor into a view of a shape that it broadcasts to. */
void tensor_broadcast(tensor *t, const shape *to);

/* Whether the tensor, or a DTensor's local part, is contiguous. */
bool tensor_is_row_major(const tensor *t);

/* Whether nothing else can see the tensor or its storage, so that it may be written to. */
static inline bool tensor_is_unshared(const tensor *t) {
    return t->base.references == 1 && t->storage->base.references == 1 && !t->storage->is_foreign &&
           !t->storage->weak_reference;
}

/* Describes a tensor for a message, as in "float32 [8, 384]", and then any layout. */
phrase tensor_summary(const tensor *t);
