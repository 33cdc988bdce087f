/* A linear layer with a low-rank adapter, as one op. */
#pragma once

#include "autograd/dispatch/dispatch.h"

typedef struct lora_linear_attributes {
    double scale;
    bool is_transposed; /* the weight is [in, out] */
} lora_linear_attributes;

/* matmul_linear(x, weight, bias) + scale * x * transpose(down [rank, in]) * transpose(up [out,
 * rank]). The bias may be NULL. With a frozen weight and a small rank it is one kernel, which
 * rounds otherwise than the separate ops do. */
hp_tensor lora_linear(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias, hp_tensor down,
                      hp_tensor up, lora_linear_attributes attributes);
