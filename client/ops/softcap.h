/* The soft cap on attention's scores and on logits, cap * tanh(x / cap). A cap of 0 is none. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* Whether a cap is 0, or so far inside float32's range that its reciprocal is too. */
static inline bool softcap_check(hp_ctx *c, double cap) {
    return cap == 0 || (cap >= 1e-30 && cap <= 1e30) ||
           REJECT(c, "the soft cap is %g; give one from 1e-30 to 1e30, or 0 for none", cap);
}

/* The cap in other ops. */
static inline hp_tensor softcap_apply(hp_ctx *c, hp_tensor x, double cap) {
    if (cap == 0)
        return x;
    hp_tensor tangent = hp_tanh(c, hp_div(c, x, hp_number(c, cap)));
    return hp_mul(c, tangent, hp_number(c, cap));
}
