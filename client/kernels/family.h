/* Kernel families: the kernels that matter for speed, built once for each instruction set.
 *
 * The float32 families are all built from vector/: for AVX-512, AVX2, NEON, and as portable C under
 * the name "plain". They give the same bits, which docs/arithmetic.md defines. float64/ serves
 * float64 tensors. All kernels are thread-pool tasks over plain buffers, whose elements have the
 * family's type unless they are declared otherwise. The functions of math/ and nn/ cut the work
 * into pieces and launch them. */
#pragma once

#include "hp/tensor.h"
#include "kernels/loops.h"
#include "runtime/pool.h"

/* Every family's kernels, each with the type of its arguments and what one item of its work is. A
 * backward kernel has the arguments and the items of its forward kernel. */
#define FOR_EACH_KERNEL(X)                                                       \
    X(activation) /* activation_arguments: an element */                         \
    X(activation_backward)                                                       \
    X(adamw)     /* adamw_arguments: an element */                               \
    X(attention) /* attention_part: the whole part is one item */                \
    X(attention_backward)                                                        \
    X(batch_norm) /* batch_norm_arguments: a channel */                          \
    X(batch_norm_backward)                                                       \
    X(conv)                   /* conv_arguments: an image */                     \
    X(conv_weight_grad)       /* conv_arguments: an image, several to a piece */ \
    X(cross_entropy_partials) /* cross_entropy_arguments: a row */               \
    X(cross_entropy_losses)                                                      \
    X(cross_entropy_backward)                                                    \
    X(dropout) /* dropout_arguments: an element */                               \
    X(norm)    /* norm_arguments: a row */                                       \
    X(norm_backward)                                                             \
    X(norm_weight_grads) /* norm_arguments: a tile */                            \
    X(random_fill)       /* random_arguments: an element */                      \
    X(rope)              /* rope_arguments: a row */                             \
    X(rope_table)        /* rope_table: a row */                                 \
    X(softmax)           /* softmax_arguments: a row */                          \
    X(squares)           /* squares_arguments: an element */                     \
    X(sum)               /* sum_arguments: an element of the result */

typedef struct kernel_family {
    const char *name;       /* as HP_KERNELS gives it */
    map_loop *const *loops; /* by family_loop */
#define DECLARE_MEMBER(kernel) pool_task *kernel;
    FOR_EACH_KERNEL(DECLARE_MEMBER)
#undef DECLARE_MEMBER
    /* gemm_tile_arguments: the whole tile is one item. NULL for float64, which OpenBLAS has. */
    pool_task *gemm;
} kernel_family;

/* The kernels for float32 or float64. The first call chooses the best family that the CPU can run,
 * or the one that HP_KERNELS names; if that fails, it records the error and gives the plain one. */
const kernel_family *kernels_for(hp_ctx *c, hp_dtype dtype);

/* The float32 kernels for work that is only `width` floats wide. Loads for AVX-512 are slower than
 * those for AVX2, so they do not pay where half of each vector would be empty. */
const kernel_family *kernels_for_width(hp_ctx *c, int64_t width);

/* The float32 families that this CPU can run, best first and "plain" last; then NULL. */
const kernel_family *kernels_available(size_t index);

/* A family's sources are built with FAMILY set to its name. There KERNEL(sum) is avx2_sum, say. */
#ifdef FAMILY
#define JOIN_NAMES(family, kernel) family##_##kernel
#define NAME_IN_FAMILY(family, kernel) JOIN_NAMES(family, kernel)
#define KERNEL(kernel) NAME_IN_FAMILY(FAMILY, kernel)
extern map_loop *const KERNEL(loops)[FAMILY_LOOP_COUNT];
#define DECLARE_KERNEL(kernel) pool_task KERNEL(kernel);
FOR_EACH_KERNEL(DECLARE_KERNEL)
DECLARE_KERNEL(gemm)
#endif
