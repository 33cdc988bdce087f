/* Operations on tensors. They follow PyTorch's functions of the same names, and are differentiable
 * unless their results are integers. Arithmetic flushes subnormal numbers to zero. */
#pragma once

#include "hp/tensor.h"

/* ---- Factories ---- */

HP_API hp_tensor hp_full(hp_ctx *c, double value, hp_dtype dtype, const int64_t *shape,
                         int64_t rank);

/* The int64 values from `start` up to, but without, `stop`. */
HP_API hp_tensor hp_arange(hp_ctx *c, int64_t start, int64_t stop);

/* Uniform from 0 up to, but without, 1; and standard normal. Each has 24 random bits. */
HP_API hp_tensor hp_random_uniform(hp_ctx *c, hp_dtype dtype, const int64_t *shape, int64_t rank);
HP_API hp_tensor hp_random_normal(hp_ctx *c, hp_dtype dtype, const int64_t *shape, int64_t rank);

/* ---- Element by element, with broadcasting and PyTorch's promotion of dtypes ---- */

HP_API hp_tensor hp_add(hp_ctx *c, hp_tensor a, hp_tensor b);
HP_API hp_tensor hp_mul(hp_ctx *c, hp_tensor a, hp_tensor b);

/* `x` itself if it has that dtype. */
HP_API hp_tensor hp_cast(hp_ctx *c, hp_tensor x, hp_dtype dtype);

/* GELU in its tanh approximation, as in GPT-2. */
HP_API hp_tensor hp_gelu_tanh(hp_ctx *c, hp_tensor x);

/* Zeroes each element with that probability and scales the rest. It always does so: a module
 * passes 0 when it is not training. */
HP_API hp_tensor hp_dropout(hp_ctx *c, hp_tensor x, double probability);

/* ---- Reductions. With no dimensions listed they reduce over all. ---- */

HP_API hp_tensor hp_sum(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count,
                        bool keep);

/* ---- Shapes. All but hp_cat, hp_clone and some reshapes give views that share memory. ---- */

/* One size may be -1. */
HP_API hp_tensor hp_reshape(hp_ctx *c, hp_tensor x, const int64_t *shape, int64_t rank);

/* A size of -1 stays as it is. */
HP_API hp_tensor hp_expand(hp_ctx *c, hp_tensor x, const int64_t *shape, int64_t rank);

HP_API hp_tensor hp_permute(hp_ctx *c, hp_tensor x, const int64_t *order, int64_t rank);
HP_API hp_tensor hp_transpose(hp_ctx *c, hp_tensor x, int64_t first, int64_t second);

/* Cuts a dimension into `count` parts of the given sizes, or of equal size if `sizes` is NULL. */
HP_API hp_status hp_split(hp_ctx *c, hp_tensor x, int64_t dimension, const int64_t *sizes,
                          hp_tensor *parts, int64_t count);

HP_API hp_tensor hp_cat(hp_ctx *c, const hp_tensor *parts, int64_t count, int64_t dimension);

/* A row-major copy. */
HP_API hp_tensor hp_clone(hp_ctx *c, hp_tensor x);

/* ---- Neural networks ---- */

HP_API hp_tensor hp_matmul(hp_ctx *c, hp_tensor a, hp_tensor b);

/* x [..., in] times the transpose of weight [out, in], plus bias [out], which may be NULL. */
HP_API hp_tensor hp_linear(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias);

/* The rows of table [count, width] that the integer `ids` name. */
HP_API hp_tensor hp_embedding(hp_ctx *c, hp_tensor ids, hp_tensor table);

/* Over the last dimension. The weight and bias may be NULL. */
HP_API hp_tensor hp_layer_norm(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                               double epsilon);

typedef struct hp_attention_options {
    uint64_t size;
    int64_t causal; /* not 0: query i sees keys 0 to i */
    double dropout; /* on the attention weights */
    double scale;   /* by default 1 / sqrt(width) */
    /* Broadcast to [batch, heads, queries, keys]. Either bool, true where a key is seen, or added
     * to the scores. A query that sees no key gives zeros. */
    hp_tensor mask;
} hp_attention_options;

/* Scaled dot-product attention over [batch, heads, length, width], in memory that is linear in the
 * length. Keys and values may have fewer heads, each shared by a group of adjacent query heads. */
HP_API hp_tensor hp_attention(hp_ctx *c, hp_tensor queries, hp_tensor keys, hp_tensor values,
                              const hp_attention_options *options);

typedef enum hp_reduction {
    HP_REDUCE_MEAN = 0,
    HP_REDUCE_SUM = 1,
    HP_REDUCE_NONE = 2
} hp_reduction;

typedef struct hp_loss_options {
    uint64_t size;
    int64_t reduction;           /* an hp_reduction */
    const int64_t *ignore_index; /* the target that counts for nothing; by default -100 */
} hp_loss_options;

/* Of logits [..., classes] against integer targets [...]. The classes come last, where PyTorch
 * has them second. */
HP_API hp_tensor hp_cross_entropy(hp_ctx *c, hp_tensor logits, hp_tensor targets,
                                  const hp_loss_options *options);
