/* Brings tensors' data from one device to another, and within reach of the host. Autograd sees none
 * of it. Reading from a GPU makes the host wait for it, and writing to one does not. */
#pragma once

#include "tensor/tensor.h"

/* As Tensor.to: another reference to `t` if it is on `where` or on meta, and otherwise a row-major
 * copy there, with the same dtype and layout. A compact tensor stays compact, and keeps its view.
 */
tensor *tensor_to(hp_ctx *c, tensor *t, const device *where);

/* As tensor_create_zeros, on the CPU or a GPU. */
tensor *tensor_create_zeros_on(hp_ctx *c, hp_dtype dtype, const shape *of, const device *where);

/* The first element of an integer or bool tensor in host memory, with the tensor's strides. It is
 * for reading, until the tensor changes or ends. On a GPU it lies in the storage's mirror, which is
 * downloaded if there is none. NULL after an error. */
const void *tensor_host_values(hp_ctx *c, const tensor *t);

/* Copy a range of the bytes of a row-major tensor, or of a DTensor's local part, to or from host
 * memory, which the caller may use again at once. They work after an earlier error too, so that
 * state can be put back, and are false only if they fail. */
bool tensor_download(hp_ctx *c, const tensor *t, size_t byte_offset, void *to, size_t bytes);
bool tensor_upload(hp_ctx *c, const tensor *t, size_t byte_offset, const void *from, size_t bytes);

/* Loses the tensor's GPU, if it is on one, so that nothing trains on or saves state that a failure
 * has left half changed. On the CPU such changes cannot fail. */
void tensor_abandon_gpu(const tensor *t, const char *reason);

/* What the host will do with a staged tensor; these can be joined with `|`. */
enum { HOST_READ = 1, HOST_WRITE = 2 };

/* A tensor in host memory, for code that needs it there: files, hashes and collectives. */
typedef struct host_staging {
    /* The tensor itself if it is on the CPU, and otherwise a copy as tensor_to makes it. NULL after
     * an error. */
    const tensor *on_host;
    void *data;                /* the first element of `on_host`, or NULL after an error */
    tensor *copy;              /* owned: `on_host`, if that is not the tensor itself */
    const tensor *destination; /* where the copy goes at the end, or NULL */
} host_staging;

/* Stages `t`, which has to last until host_staging_end. Without HOST_READ a copy is uninitialized,
 * so the caller has to write all of it. */
host_staging host_staging_begin(hp_ctx *c, const tensor *t, int access);

/* Under HOST_WRITE, uploads the copy. Then frees it, also after an error. Returns ctx_ok. */
bool host_staging_end(hp_ctx *c, host_staging *self);
