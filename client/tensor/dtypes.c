/* Checks and promotes dtypes. */
#include "tensor/dtypes.h"

#include "proto/hpd.pb-c.h"
#include "runtime/context.h"

#define SAME_ON_THE_WIRE(name) _Static_assert((int)HP_##name == (int)HPD__DTYPE__##name, #name)
SAME_ON_THE_WIRE(FLOAT32);
SAME_ON_THE_WIRE(FLOAT64);
SAME_ON_THE_WIRE(BFLOAT16);
SAME_ON_THE_WIRE(FLOAT16);
SAME_ON_THE_WIRE(COMPLEX64);
SAME_ON_THE_WIRE(INT64);
SAME_ON_THE_WIRE(INT32);
SAME_ON_THE_WIRE(UINT8);
SAME_ON_THE_WIRE(BOOL);

bool dtype_check(hp_ctx *c, int64_t dtype) {
    return (dtype > HP_NO_DTYPE && dtype <= HP_BOOL) ||
           REJECT(c, "%lld is not an hp_dtype", (long long)dtype);
}

hp_dtype dtype_promote(hp_dtype a, hp_dtype b) {
    if (a == b || b == HP_NO_DTYPE)
        return a;
    if (a == HP_NO_DTYPE)
        return b;
    if (dtype_kind_of(a) != dtype_kind_of(b))
        return dtype_kind_of(a) > dtype_kind_of(b) ? a : b;
    if (dtype_size(a) == dtype_size(b))
        return HP_FLOAT32; /* neither 16-bit float holds the other */
    return dtype_size(a) > dtype_size(b) ? a : b;
}
