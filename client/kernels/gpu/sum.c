/* Sums along a dimension on a GPU, in passes that each leave fewer terms. */
#include "common/dtype.h"
#include "device/launch.h"
#include "kernels/gpu/sum_types.h"
#include "kernels/math/reduction.h"

typedef struct sum_pass {
    const char *kernel;
    int64_t run_length;
    int64_t threads_per_run;
} sum_pass;

static const sum_pass ALONG_MEMORY = {"sum_along_memory", SUM_RUN_ALONG_MEMORY, SUM_RUN_LANES};
static const sum_pass ACROSS_ROWS = {"sum_across_rows", SUM_RUN_ACROSS_ROWS, 1};
static const sum_pass PAIRWISE = {"sum_pairwise", SUM_TREE, 1};
static const sum_pass INTEGERS = {"sum_integers", SUM_RUN_ACROSS_ROWS, 1};

/* Runs `pass`, and as many more as it takes to leave one total of each sum. */
static void sum_from(hp_ctx *c, const sum_pass *pass, hp_dtype dtype, const void *x, void *out,
                     dim_extents extents) {
    int64_t runs = max_i64(divide_up(extents.length, pass->run_length), 1);
    int64_t totals = extents.outer * runs * extents.inner;
    void *partials = runs > 1 ? gpu_scratch(c, (size_t)totals * dtype_size(dtype)) : NULL;
    gpu_launch(c, &(gpu_kernel){.source = "kernels/gpu/sum.cl", .name = pass->kernel},
               gpu_grid_for(totals * pass->threads_per_run, SUM_THREADS), SUM_THREADS,
               GPU_ARGUMENTS(gpu_buffer(runs > 1 ? partials : out), gpu_buffer(x), gpu_i64(totals),
                             gpu_i64(runs), gpu_i64(extents.length), gpu_i64(extents.inner)));
    if (!partials)
        return;
    extents.length = runs;
    sum_from(c, dtype == HP_INT64 ? &INTEGERS : &PAIRWISE, dtype, partials, out, extents);
    gpu_scratch_free(c, partials);
}

void gpu_sum(hp_ctx *c, hp_dtype dtype, const void *x, void *out, dim_extents extents) {
    const sum_pass *on_floats = extents.inner == 1 ? &ALONG_MEMORY : &ACROSS_ROWS;
    sum_from(c, dtype == HP_INT64 ? &INTEGERS : on_floats, dtype, x, out, extents);
}
