/* What the elementwise ops share: broadcasting, type promotion and running their loops. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"
#include "kernels/math/elementwise.h"

typedef enum result_rule {
    RESULT_PROMOTED,
    RESULT_FLOATING, /* integers give float32 */
    RESULT_REAL,     /* complex numbers give float32 */
    RESULT_BOOL
} result_rule;

/* The `family` of an elementwise op. The op refuses a dtype that it has no loop for. */
typedef struct elementwise {
    const elementwise_loops *loops;
    result_rule result;
    bool refuses_bool;
    int conditions; /* leading inputs that are bool, and take no part in promotion */
} elementwise;

/* The `infer` and the `kernel` of every elementwise op. */
bool elementwise_infer(hp_ctx *c, op_call *call);
bool elementwise_kernel(hp_ctx *c, const op_call *call);

#define ELEMENTWISE(...)                                                                           \
    .infer = elementwise_infer, .kernel = elementwise_kernel, .shard = rule_elementwise,           \
    .runs_on_gpu = op_gpu_has_dtypes, .takes_host_scalars = true, .family = &(const elementwise) { \
        __VA_ARGS__                                                                                \
    }
