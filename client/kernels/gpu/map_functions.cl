/* The elementary functions as elementwise ops. They take longer to compile than all the others, and
 * most training steps need none. */
#include "kernels/gpu/map_operands.cl"
#include "kernels/vector/power.h"
#include "kernels/vector/trigonometry.h"

DEVICE float apply_function(int op, float x, float y) {
    switch (op) {
    case MAP_POW:
        return vec_pow(x, y);
    case MAP_EXP:
        return vec_exp_unflushed(x);
    case MAP_EXPM1:
        return vec_expm1(x);
    case MAP_LOG:
        return vec_log(x);
    case MAP_LOG1P:
        return vec_log1p(x);
    case MAP_SQRT:
        return vec_sqrt(x);
    case MAP_RSQRT:
        return 1 / vec_sqrt(x);
    case MAP_SIN:
        return vec_sin(x);
    case MAP_COS:
        return vec_cos(x);
    case MAP_TANH:
        return vec_tanh(x);
    case MAP_ERF:
        return vec_erf(x);
    default:
        return vec_sigmoid(x);
    }
}

KERNEL(MAP_THREADS) map_functions(MAP_PARAMETERS) {
    BIND(char, out);
    BIND(const char, x);
    BIND(const char, y);
    int64_t at[MAP_OPERANDS];
    if (!locate(&plan, at))
        return;
    float result = apply_function(plan.op, load_float(x, &plan.operands[X], at[X]),
                                  load_float(y, &plan.operands[Y], at[Y]));
    store_float(out, &plan.operands[OUT], at[OUT], result);
}
