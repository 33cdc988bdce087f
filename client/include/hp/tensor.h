/* Making tensors, asking about them, and moving their data in and out. */
#pragma once

#include "hp/base.h"

enum { HP_MAX_RANK = 8 };

typedef enum hp_dtype {
    HP_NO_DTYPE = 0,
    HP_FLOAT32 = 1,
    HP_FLOAT64 = 2,
    HP_BFLOAT16 = 3,
    HP_FLOAT16 = 4,
    HP_COMPLEX64 = 5, /* pairs of float32: real, imaginary */
    HP_INT64 = 6,
    HP_INT32 = 7,
    HP_UINT8 = 8,
    HP_BOOL = 9 /* one byte */
} hp_dtype;

/* A tensor that holds a copy of row-major `data`, on the default device; see hp/device.h. */
HP_API hp_tensor hp_tensor_from(hp_ctx *c, const void *data, hp_dtype dtype, const int64_t *shape,
                                int64_t rank);

/* A tensor whose elements are not set.
 *
 * The devices are "cpu", "meta" and the GPUs of hp/device.h. A meta tensor has a shape and no
 * memory. An op with a meta input gives meta results, forward and backward, and reading their data
 * is an error. Wherever a device is named, NULL stands for the context's own. */
HP_API hp_tensor hp_tensor_empty(hp_ctx *c, const char *device, hp_dtype dtype,
                                 const int64_t *shape, int64_t rank);

/* A number to use as an operand. Like a Python number in PyTorch, it takes on the other operand's
 * dtype if that is of its own kind or a higher one. */
HP_API hp_tensor hp_number(hp_ctx *c, double value);
HP_API hp_tensor hp_integer(hp_ctx *c, int64_t value);

/* A tensor's number of dimensions, the size of one, and its number of elements and of bytes. A
 * DTensor's are those of the whole. */
HP_API int64_t hp_tensor_rank(hp_ctx *c, hp_tensor t);
HP_API int64_t hp_tensor_size(hp_ctx *c, hp_tensor t, int64_t dimension);
HP_API int64_t hp_tensor_count(hp_ctx *c, hp_tensor t);
HP_API int64_t hp_tensor_bytes(hp_ctx *c, hp_tensor t);

/* A tensor's dtype, and the name of its device, which lasts as long as the context. */
HP_API hp_dtype hp_tensor_dtype(hp_ctx *c, hp_tensor t);
HP_API const char *hp_tensor_device(hp_ctx *c, hp_tensor t);

/* The value of a real tensor with one element. NaN after an error. */
HP_API double hp_tensor_item(hp_ctx *c, hp_tensor t);

/* Copies the elements out in row-major order, converted to `dtype`. `count` must be their number.
 */
HP_API hp_status hp_tensor_read(hp_ctx *c, hp_tensor t, void *data, hp_dtype dtype, int64_t count);

/* Copies `count` row-major elements of `dtype` into `t`. It changes `t` and its views in place, and
 * autograd does not record it. */
HP_API hp_status hp_tensor_write(hp_ctx *c, hp_tensor t, const void *data, hp_dtype dtype,
                                 int64_t count);

/* As hp_tensor_write, from a tensor that broadcasts to `to`. The two may overlap, or be on
 * different devices. */
HP_API hp_status hp_tensor_copy(hp_ctx *c, hp_tensor to, hp_tensor from);

typedef struct hp_tensor_wrap_options {
    uint64_t size;
    const int64_t *strides; /* in elements, and not negative; by default row-major */
    void *payload;
    hp_destructor destroy; /* called when no tensor uses the memory any more */
} hp_tensor_wrap_options;

/* A tensor on the CPU over the caller's memory, which must be aligned for its dtype and outlast it.
 */
HP_API hp_tensor hp_tensor_wrap(hp_ctx *c, void *data, hp_dtype dtype, const int64_t *shape,
                                int64_t rank, const hp_tensor_wrap_options *options);

/* The first element's address, good for as long as the handle, and the strides in elements. Only a
 * tensor on the CPU has an address. */
HP_API void *hp_tensor_data(hp_ctx *c, hp_tensor t);
HP_API int64_t hp_tensor_stride(hp_ctx *c, hp_tensor t, int64_t dimension);

/* Call it after writing through the pointer from hp_tensor_data, so that backward can notice. */
HP_API hp_status hp_tensor_mark_changed(hp_ctx *c, hp_tensor t);

/* The values, dtype and shape as text, with the middle of a large tensor left out. Of a
 * DTensor it shows this worker's part. The innermost scope owns the text. */
HP_API const char *hp_tensor_format(hp_ctx *c, hp_tensor t);

/* Texts of the caller's own, by name, that stay with this tensor and not with its views. Setting
 * NULL removes one. One that is not set is NULL, and any other lasts until it is set again. */
HP_API hp_status hp_tensor_set_attribute(hp_ctx *c, hp_tensor t, const char *name,
                                         const char *value);
HP_API const char *hp_tensor_attribute(hp_ctx *c, hp_tensor t, const char *name);
