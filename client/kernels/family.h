/* Kernel families. Each kernel is written twice: plain/ is the reference, built for float and for
 * double, and vector/ is built for each instruction set. All are pool tasks over plain buffers,
 * whose elements have the family's type unless they are declared otherwise. */
#pragma once

#include "hp/tensor.h"
#include "kernels/arguments.h"
#include "kernels/conv_arguments.h"
#include "runtime/pool.h"

/* Each with the type of its arguments, and what its items are. */
#define FOR_EACH_KERNEL(X)                                                       \
    X(adamw)                  /* adamw_arguments: elements */                    \
    X(attention)              /* attention_arguments: batches times key heads */ \
    X(attention_backward)     /* the same */                                     \
    X(channel_norm)           /* channel_norm_arguments: channels */             \
    X(channel_norm_backward)  /* the same */                                     \
    X(conv)                   /* conv_arguments: images */                       \
    X(conv_weight_grad)       /* the same, in pieces of conv_images_per_piece */ \
    X(cross_entropy)          /* cross_entropy_arguments: rows */                \
    X(cross_entropy_backward) /* the same */                                     \
    X(dropout)                /* dropout_arguments: elements */                  \
    X(gated)                  /* gated_arguments: elements */                    \
    X(gated_backward)         /* the same */                                     \
    X(norm)                   /* norm_arguments: rows */                         \
    X(norm_backward)          /* the same, in pieces of NORM_ROWS_PER_PIECE */   \
    X(random_fill)            /* random_arguments: elements */                   \
    X(softmax)                /* softmax_arguments: rows */                      \
    X(squares)                /* squares_arguments: elements */                  \
    X(sum)                    /* sum_arguments: results */

typedef struct kernel_family {
    const char *name;
    bool is_vector;
#define DECLARE_MEMBER(kernel) pool_task *kernel;
    FOR_EACH_KERNEL(DECLARE_MEMBER)
#undef DECLARE_MEMBER
    /* multiply_arguments: all of it at once. Only a family in which it beats OpenBLAS has it. */
    pool_task *multiply;
} kernel_family;

/* The kernels for float32 or float64. The first call chooses the best family that the CPU can run,
 * or the one that HP_KERNELS names; if that fails, it records the error and gives the plain one. */
const kernel_family *kernels_for(hp_ctx *c, hp_dtype dtype);

/* The float32 families that this CPU can run, best first and "plain" last; then NULL. */
const kernel_family *kernels_available(size_t index);

/* Inside a family's sources, which are built with FAMILY set to its name: */
#ifdef FAMILY
#define JOIN_NAMES(family, kernel) family##_##kernel
#define NAME_IN_FAMILY(family, kernel) JOIN_NAMES(family, kernel)
#define KERNEL(kernel) NAME_IN_FAMILY(FAMILY, kernel)
#define DECLARE_KERNEL(kernel) pool_task KERNEL(kernel);
FOR_EACH_KERNEL(DECLARE_KERNEL)
DECLARE_KERNEL(multiply)
#endif
