/* A linear layer and softmax cross-entropy in one, in float32 or float64. Logits are computed only
 * for the tokens whose targets count, and exist for one chunk of the classes at a time. */
#pragma once

#include "kernels/math/gemm.h"
#include "kernels/nn/softmax.h"

/* All arrays are row-major. `targets` and `row_ids` are in host memory, on any device. */
typedef struct linear_loss_arguments {
    hp_dtype dtype;
    const void *x;          /* [tokens, width] */
    const void *weight;     /* [classes, width] */
    const int64_t *targets; /* [tokens], each a class or ignore_index */
    const void *rows;       /* [row_count, width]: they stand in for some of the weight's */
    const int64_t *row_ids; /* [row_count]: the classes of those */
    int64_t tokens;
    int64_t width;
    int64_t classes;
    int64_t row_count;
    int64_t ignore_index;
    int64_t first_class; /* the weight may be a shard that begins at this class */
    double softcap;      /* of the logits, or 0 */
    /* Of a frozen weight, whose rows are then as kernels/math/row_format.h has them. */
    gemm_format weight_format;

    /* [kept_count, classes]: the logits of the first tokens that count. Forward writes them, and
     * backward computes only the others again. */
    void *kept;
    int64_t kept_count;

    /* What backward reads: */
    const void *stats; /* [tokens, 2], as kernel_cross_entropy_losses gives them */
    const void *grad;  /* [tokens]: of the losses */
    /* and the gradients that it writes, of which any may be NULL: */
    void *x_grad;
    void *weight_grad;
    void *rows_grad;
} linear_loss_arguments;

/* Fills `out` [tokens], for kernel_cross_entropy_losses. Both fail only for lack of memory, or
 * on a lost device. */
bool kernel_linear_loss(hp_ctx *c, const linear_loss_arguments *a, cross_entropy_partial *out);
bool kernel_linear_loss_backward(hp_ctx *c, const linear_loss_arguments *a);

/* Which of the head's products a pass computes. */
typedef struct linear_loss_products {
    int64_t logit_rows; /* the tokens whose logits it computes */
    bool has_x_grad;
    bool has_weight_grad;
} linear_loss_products;

/* The most scratch memory that a pass would hold on the planned GPU, whichever targets count. It
 * reads only the sizes and the format in `a`. */
int64_t gpu_linear_loss_scratch_bytes(const hp_ctx *c, const linear_loss_arguments *a,
                                      linear_loss_products products);
