/* The operations of neural networks. What ops.h says of all operations holds here too. */
#pragma once

#include "hp/tensor.h"

/* The rows of table [count, width] that the integer `ids` name. */
HP_API hp_tensor hp_embedding(hp_ctx *c, hp_tensor ids, hp_tensor table);

/* hp_silu(gate) * up and hp_gelu_tanh(gate) * up, to the bit, with less memory kept for backward.
 */
HP_API hp_tensor hp_swiglu(hp_ctx *c, hp_tensor gate, hp_tensor up);
HP_API hp_tensor hp_geglu(hp_ctx *c, hp_tensor gate, hp_tensor up);

/* ---- Norms. The weight and bias may be NULL. ---- */

/* Layer norm and RMS norm, over the last dimension. */
HP_API hp_tensor hp_layer_norm(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                               double epsilon);
HP_API hp_tensor hp_rms_norm(hp_ctx *c, hp_tensor x, hp_tensor weight, double epsilon);

typedef struct hp_batch_norm_options {
    uint64_t size;
    /* The running statistics: both or neither. Without them, or with `training`, the batch's own
     * statistics are used; and with both, these are then updated as by hp_buffer_update. */
    hp_tensor running_mean;
    hp_tensor running_var;
    int64_t training;
    double momentum; /* by default 0.1 */
    double epsilon;  /* by default 1e-5 */
} hp_batch_norm_options;

/* Normalizes each channel of x [batch, channels, ...]. */
HP_API hp_tensor hp_batch_norm(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                               const hp_batch_norm_options *options);

/* buffer = keep * buffer + addend, unrecorded. Inside a trainer's loss function the buffer must be
 * the model's, and keeps its value until the step commits; then every micro-batch's updates are
 * applied, in order, on every worker. */
HP_API hp_status hp_buffer_update(hp_ctx *c, hp_tensor buffer, double keep, hp_tensor addend);

/* ---- Images, as [batch, channels, height, width] ---- */

/* Each pair is for height and then width. */
typedef struct hp_window_options {
    uint64_t size;
    int64_t stride[2];    /* by default 1 in a convolution, and the window's size in pooling */
    int64_t padding[2];   /* on both sides */
    int64_t dilation[2];  /* by default 1 */
    int64_t same_padding; /* not 0: keep the size; an odd row or column goes last */
    int64_t groups;       /* of a convolution; by default 1 */
} hp_window_options;

/* A 2-D convolution. weight is [out channels, channels / groups, height, width], and bias [out
 * channels] or NULL. */
HP_API hp_tensor hp_conv2d(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                           const hp_window_options *options);

/* Max and average pooling. Padding never wins a maximum, and counts as zeros in an average. */
HP_API hp_tensor hp_max_pool2d(hp_ctx *c, hp_tensor x, int64_t height, int64_t width,
                               const hp_window_options *options);
HP_API hp_tensor hp_avg_pool2d(hp_ctx *c, hp_tensor x, int64_t height, int64_t width,
                               const hp_window_options *options);

/* ---- Attention ---- */

/* The angles of the rotary position embedding (RoPE), as float32 [..., width / 2]: each of
 * `positions` [...] times theta^(-2i / width). */
HP_API hp_tensor hp_rotary_angles(hp_ctx *c, hp_tensor positions, int64_t width, double theta);

/* Applies RoPE: rotates each pair of elements i and i + width / 2 of x [..., width] by `angles`,
 * which broadcast to [..., width / 2]. That is the pairing of Llama in `transformers`. */
HP_API hp_tensor hp_rotary(hp_ctx *c, hp_tensor x, hp_tensor angles);

/* Applies RoPE to x [..., length, width], by integer `positions` [length] times `frequencies`
 * [pairs], in float32. It rotates elements i and i + pairs, and multiplies them by `factor`, which
 * is 1 except under YaRN and LongRoPE. The elements from 2 * pairs on stay as they are.
 *
 * On the CPU the context keeps the cosines and sines of the last two sets of angles, so a model's
 * layers compute them only once. The positions and the frequencies may be plain when x is a
 * DTensor. The frequencies cannot require a gradient. */
HP_API hp_tensor hp_rope(hp_ctx *c, hp_tensor x, hp_tensor positions, hp_tensor frequencies,
                         double factor);

typedef struct hp_attention_options {
    uint64_t size;
    int64_t causal; /* not 0: query i sees keys 0 to i */
    double dropout; /* on the attention weights */
    double scale;   /* by default 1 / sqrt(head_dim) */
    /* Broadcast to [batch, heads, queries, keys]. Either bool, true where a key is seen, or added
     * to the scores. A query that sees no key gives zeros. */
    hp_tensor mask;
    int64_t query_offset; /* with `causal`, query i sees keys 0 to i + query_offset */
    /* Integers [length], for sequences that are several documents end to end. One starts at each 0,
     * and its queries see only its keys. Scores between documents are not computed. */
    hp_tensor positions;
    /* Not 0, with `causal`: a sliding window. A query sees only so many keys, of which its own is
     * the last. */
    int64_t window;
    double
        softcap; /* not 0: a scaled score s becomes softcap * tanh(s / softcap), before the mask */
} hp_attention_options;

/* Scaled dot-product attention over [batch, heads, length, head_dim]. Keys and values may have
 * fewer heads, each shared by a group of adjacent query heads. Its memory is linear in the length,
 * except under create_graph or with a mask that requires a gradient. */
HP_API hp_tensor hp_attention(hp_ctx *c, hp_tensor queries, hp_tensor keys, hp_tensor values,
                              const hp_attention_options *options);

/* ---- Losses ---- */

/* The target of a position that is left out of the loss, as hp_cross_entropy does by default. */
enum { HP_IGNORED_TARGET = -100 };

typedef enum hp_loss_reduction {
    HP_LOSS_MEAN = 0,
    HP_LOSS_SUM = 1,
    HP_LOSS_NONE = 2
} hp_loss_reduction;

typedef struct hp_loss_options {
    uint64_t size;
    int64_t reduction;           /* an hp_loss_reduction */
    const int64_t *ignore_index; /* in cross-entropy, the target that counts for nothing (-100) */
} hp_loss_options;

/* The cross-entropy of logits [..., classes] against integer targets [...]. The classes come last,
 * where PyTorch has them second. */
HP_API hp_tensor hp_cross_entropy(hp_ctx *c, hp_tensor logits, hp_tensor targets,
                                  const hp_loss_options *options);

typedef struct hp_linear_loss_options {
    uint64_t size;
    const hp_loss_options *loss;
    /* Both or neither: rows [count, width] that stand in for those of the weight that the distinct
     * integers row_ids [count] name. So a few rows of a frozen weight can train. */
    hp_tensor rows;
    hp_tensor row_ids;
    double softcap; /* not 0: a logit x becomes softcap * tanh(x / softcap) */
} hp_linear_loss_options;

/* hp_cross_entropy of hp_linear(x, weight), for x [..., width] and weight [classes, width], as in a
 * language model's head. It computes logits only for targets that count, a chunk of the classes at
 * a time. Backward gets 64 MiB of them, or 1/32 of a GPU's memory. Autocast does not round them. */
HP_API hp_tensor hp_linear_cross_entropy(hp_ctx *c, hp_tensor x, hp_tensor weight,
                                         hp_tensor targets, const hp_linear_loss_options *options);

/* Mean squared error and binary cross-entropy. The input and the targets have one shape. */
HP_API hp_tensor hp_mse_loss(hp_ctx *c, hp_tensor x, hp_tensor targets,
                             const hp_loss_options *options);
HP_API hp_tensor hp_binary_cross_entropy(hp_ctx *c, hp_tensor probabilities, hp_tensor targets,
                                         const hp_loss_options *options);
HP_API hp_tensor hp_binary_cross_entropy_with_logits(hp_ctx *c, hp_tensor logits, hp_tensor targets,
                                                     const hp_loss_options *options);
