/* Compact tensors: frozen float32 matrices whose storage is read-only, and may hold them in 16 bits
 * or in quantized blocks. They keep the dtype, strides and offset of float32. GEMMs and lookups
 * read them as they are, and all else gets a widened copy. */
#pragma once

#include "tensor/tensor.h"

static inline bool tensor_is_compact(const tensor *t) {
    return t->storage->compact.is_set;
}

/* The format of a tensor's memory. Unless it is GEMM_NATIVE, that is no array of its dtype. */
static inline gemm_format compact_format(const tensor *t) {
    return t->storage->compact.format;
}

/* Whether a tensor is all the rows of its compact storage, in their order. */
bool compact_is_whole(const tensor *t);

/* Makes a matrix compact, and gives it storage on meta for this worker's tile. Its destination is
 * the device that it is on or bound for, or else the context's own. */
void compact_plan(hp_ctx *c, tensor *value, gemm_format rounding);

/* Moves a compact matrix from meta to `data`, host memory that lasts as long as `owner`. If its
 * destination is a GPU, it gets a copy there, and does not retain `owner`. */
void compact_attach(hp_ctx *c, tensor *value, const void *data, void *owner);

/* The bytes of each row of a compact storage. */
int64_t compact_row_bytes(const storage *contents);

/* A GEMM's right operand, without batch strides, for a matrix that is compact_is_whole. */
gemm_operand compact_operand(const tensor *t, bool transposed);

/* Gives `count` values of a compact storage on the CPU, from number `first` on. */
void compact_read(const storage *contents, int64_t first, int64_t count, float *values);

/* The same view of a float32 copy of the storage, which is made on `where`: its own device or meta.
 */
tensor *compact_widen(hp_ctx *c, const tensor *t, const device *where);

/* Fails if the tensor is compact, saying what it cannot do, as in "be changed". */
bool compact_refuse(hp_ctx *c, const tensor *t, const char *action);
