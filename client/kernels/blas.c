/* Finds OpenBLAS's products, and checks that it is a build that we can use. */
#include "kernels/blas.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <string.h>

#include "kernels/family.h"
#include "runtime/context.h"

/* Every BLAS has the same names, so the linker may have bound ours to another one that the program
 * has loaded, such as PyTorch's MKL. That would have other bits, and threads of its own. */
static void *find_in_openblas(const char *name, void *as_linked) {
    Dl_info home;
    if (!dladdr((void *)openblas_get_corename, &home))
        return as_linked;
    void *library = dlopen(home.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return as_linked;
    void *found = dlsym(library, name);
    dlclose(library);
    return found ? found : as_linked;
}

bool blas_prepare(hp_ctx *c) {
    if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "this OpenBLAS is the serial build, which is wrong under concurrent calls; "
                        "install libopenblas0-pthread");
    if (openblas_get_num_threads() != 1)
        openblas_set_num_threads(1);
    if (c->sgemm)
        return true;
    c->sgemm = find_in_openblas("cblas_sgemm", (void *)cblas_sgemm);
    c->dgemm = find_in_openblas("cblas_dgemm", (void *)cblas_dgemm);
    if (strcmp(openblas_get_corename(), "Prescott") == 0 && kernels_available(1))
        ctx_warn(c, "OpenBLAS does not know this CPU and uses its slowest kernels; set "
                    "OPENBLAS_CORETYPE=Haswell, or SkylakeX with AVX-512");
    return true;
}

const char *hp_ctx_kernels(hp_ctx *c) {
    if (!ctx_ok(c))
        return "";
    const char *version = openblas_get_config() + strlen("OpenBLAS ");
    c->kernels_name =
        phrase_format("%s/%s/%.*s/%s", kernels_for(c, HP_FLOAT32)->name, openblas_get_corename(),
                      (int)strcspn(version, " "), version, gnu_get_libc_version());
    return c->kernels_name.text;
}
