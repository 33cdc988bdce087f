/* Chooses a kernel family at run time, from the CPU's features or from HP_KERNELS. */
#include "kernels/family.h"

#include <string.h>

#include "kernels/context.h"
#include "runtime/context.h"
#include "runtime/environment.h"

extern const kernel_family avx512_family, avx2_family, neon_family, plain_family, float64_family;

const kernel_family *kernels_available(size_t index) {
    const kernel_family *families[3];
    size_t count = 0;
#if defined(__x86_64__)
    /* Every CPU with these two also has F16C, which clang 14 cannot ask for. */
    bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        families[count++] = &avx512_family;
    if (has_avx2)
        families[count++] = &avx2_family;
#else
    families[count++] = &neon_family;
#endif
    families[count++] = &plain_family;
    return index < count ? families[index] : NULL;
}

static const kernel_family *choose_family(hp_ctx *c) {
    const char *wanted = environment_text("HP_KERNELS");
    phrase offered = {""};
    for (size_t i = 0; kernels_available(i); i++) {
        const kernel_family *family = kernels_available(i);
        if (!wanted || strcmp(wanted, family->name) == 0)
            return family;
        text_append(offered.text, sizeof offered.text, "%s%s", i > 0 ? ", " : "", family->name);
    }
    ctx_set_error(c, HP_ERROR_ARGUMENT, "HP_KERNELS is \"%s\", but this CPU runs only: %s", wanted,
                  offered.text);
    return NULL;
}

const kernel_family *kernels_for(hp_ctx *c, hp_dtype dtype) {
    if (dtype == HP_FLOAT64)
        return &float64_family;
    if (!c->kernels->family)
        c->kernels->family = choose_family(c);
    return c->kernels->family ? c->kernels->family : &plain_family;
}

const kernel_family *kernels_for_width(hp_ctx *c, int64_t width) {
    enum { AVX2_LANES = 8 };
    const kernel_family *chosen = kernels_for(c, HP_FLOAT32);
    bool is_too_wide = width <= AVX2_LANES && strcmp(chosen->name, "avx512") == 0;
    return is_too_wide ? kernels_available(1) : chosen;
}

const char *hp_ctx_kernels(hp_ctx *c) {
    const char *name = ctx_ok(c) ? kernels_for(c, HP_FLOAT32)->name : "";
    return ctx_ok(c) ? name : "";
}
