/* Launches the GEMM on a GPU: chooses the tile, and shares the tiles out evenly. No choice changes
 * a bit.
 *
 * Tiles run in waves, of as many as the GPU holds. If the last wave is not full, as in a weight's
 * gradient or a single row, the idle multiprocessors take some of its chains. That is Stream-K,
 * but with each chain kept apart until a second kernel adds them in their order. */
#include "kernels/math/gemm.h"

#include "device/launch.h"
#include "kernels/gpu/fast_gemm.h"
#include "kernels/gpu/gemm_types.h"
#include "kernels/gpu/line_alignment.h"
#include "kernels/math/row_format.h"

_Static_assert(GEMM_BATCH_RANK + 2 == HP_MAX_RANK, "a launch holds every batch dimension");

enum {
    /* A product is launched in parts of its depth where it would exceed one of these. */
    MOST_WORKSPACE_BYTES = 64 << 20,
    WORKSPACES_IN_DEVICE = 64, /* a small GPU's workspace is this share of its memory */
    WORKSPACES_IN_WIDENED = 4, /* an operand's widened copy may be this many times as large */
    MOST_CHAINS = 1 << 20,     /* so that a launch counts its steps in 32 bits */
    MOST_TILES = INT32_MAX / 2,

    NARROW_SIDE = 2 * GEMM_NARROW_ROWS /* up to this, narrow tiles waste less than a wide one */
};

/* An estimate of the time of a chain that has a block to itself, where one among others takes 1. */
static const double SPLIT_CHAIN_COST = 1.25;

/* A variant of gemm.cl. */
typedef struct gemm_tiling {
    const char *variant;
    int rows;
    int resident_blocks;
} gemm_tiling;

static const gemm_tiling WIDE = {
    .variant = "IS_WIDE=1", .rows = GEMM_WIDE_ROWS, .resident_blocks = GEMM_WIDE_BLOCKS};
static const gemm_tiling NARROW = {
    .variant = "IS_WIDE=0", .rows = GEMM_NARROW_ROWS, .resident_blocks = GEMM_NARROW_BLOCKS};

/* One product without a low-rank term, ready to launch. */
typedef struct gemm_plan {
    const gemm_tiling *tiling;
    const void *a;
    const void *b;
    const void *start;
    void *out;
    int64_t tiles;
    int64_t wave; /* the blocks that the GPU holds at once */
    int64_t most_workspace_bytes;
    gemm_launch launch;
} gemm_plan;

/* ---- Describing a product ---- */

/* `m` is [side, depth]. The stride along a dimension of one element may be anything. */
static gemm_lines lines_of(const gemm_arguments *p, gemm_operand m, int64_t side) {
    bool is_along_depth = m.column_stride == 1 || (m.row_stride != 1 && p->depth <= 1);
    gemm_lines lines = {.stride = is_along_depth ? m.row_stride : m.column_stride,
                        .format = (int32_t)m.format,
                        .is_along_depth = is_along_depth};
    bool is_aligned =
        lines_are_aligned(m.data, m.format, lines.stride, is_along_depth ? p->depth : side);
    for (int dimension = 0; dimension < p->batch_rank; dimension++) {
        lines.batch_strides[dimension] = m.batch_strides[dimension];
        is_aligned = is_aligned && m.batch_strides[dimension] % QUAD == 0;
    }
    lines.is_aligned = is_aligned;
    return lines;
}

static gemm_plan describe(const gemm_arguments *p) {
    int64_t stride = gemm_out_stride(p);
    gemm_strides out = {.batch = p->rows * stride, .row = stride, .column = 1};
    gemm_plan plan = {
        .a = p->a.data,
        .b = p->b.data,
        .start = p->accumulates ? p->out : p->bias,
        .out = p->out,
        .launch = {.a = lines_of(p, p->a, p->rows),
                   .b = lines_of(p, gemm_transposed(p->b), p->columns),
                   .start = p->accumulates ? out : (gemm_strides){.column = 1},
                   .out = out,
                   .rows = p->rows,
                   .columns = p->columns,
                   .batch_rank = p->batch_rank,
                   .has_start = p->accumulates || p->bias,
                   .is_out_aligned = lines_are_aligned(p->out, GEMM_NATIVE, stride, p->columns)}};
    for (int dimension = 0; dimension < p->batch_rank; dimension++)
        plan.launch.batch_sizes[dimension] = (int32_t)p->batch_sizes[dimension];
    return plan;
}

static gemm_strides swap_strides(gemm_strides s) {
    return (gemm_strides){.batch = s.batch, .row = s.column, .column = s.row};
}

/* The same elements, as those of transpose(b) * transpose(a). */
static gemm_plan transpose(const gemm_plan *plan) {
    gemm_plan turned = *plan;
    turned.a = plan->b;
    turned.b = plan->a;
    turned.launch.a = plan->launch.b;
    turned.launch.b = plan->launch.a;
    turned.launch.start = swap_strides(plan->launch.start);
    turned.launch.out = swap_strides(plan->launch.out);
    turned.launch.rows = plan->launch.columns;
    turned.launch.columns = plan->launch.rows;
    turned.launch.is_out_aligned = false;
    return turned;
}

static void cut_into_tiles(gemm_plan *plan, const gemm_tiling *tiling, int64_t batches) {
    plan->tiling = tiling;
    plan->tiles = batches * divide_up(plan->launch.rows, tiling->rows) *
                  divide_up(plan->launch.columns, GEMM_TILE_COLUMNS);
}

static bool is_plain(const gemm_lines *lines) {
    return lines->format == GEMM_NATIVE && lines->is_aligned;
}

/* Narrow tiles serve a short side, a product whose wide ones would leave half the GPU idle, and a
 * batch that those cannot read. */
static gemm_plan plan_product(const gemm_arguments *p, const gpu_properties *properties) {
    int64_t multiprocessors = max_i64(properties->multiprocessors, 1);
    int64_t batches = gemm_batch_count(p);
    gemm_plan plan = describe(p);
    if (p->columns <= NARROW_SIDE && p->columns < p->rows)
        plan = transpose(&plan);
    cut_into_tiles(&plan, &WIDE, batches);
    if (plan.launch.rows <= NARROW_SIDE ||
        2 * plan.tiles * divide_up(p->depth, GEMM_CHAIN) < multiprocessors ||
        (batches > 1 && !(is_plain(&plan.launch.a) && is_plain(&plan.launch.b))))
        cut_into_tiles(&plan, &NARROW, batches);
    plan.wave = multiprocessors * plan.tiling->resident_blocks;
    plan.most_workspace_bytes =
        min_i64(MOST_WORKSPACE_BYTES, properties->memory_bytes / WORKSPACES_IN_DEVICE);
    return plan;
}

/* ---- Operands that wide tiles cannot read ---- */

static bool needs_widening(const gemm_plan *plan, const gemm_lines *lines) {
    return plan->tiling == &WIDE && !is_plain(lines);
}

/* The most chains of an operand that one launch takes. */
static int64_t most_chains_of(const gemm_plan *plan, const gemm_lines *lines, int64_t side) {
    int64_t chain_bytes = side * GEMM_CHAIN * (int64_t)sizeof(float);
    int64_t fitting = WORKSPACES_IN_WIDENED * plan->most_workspace_bytes / chain_bytes;
    return needs_widening(plan, lines) ? max_i64(fitting, 1) : MOST_CHAINS;
}

/* The bytes of the copy that an operand gets for a launch of `depth`; 0 if it needs none. */
static int64_t widened_bytes(const gemm_plan *plan, const gemm_lines *lines, int64_t side,
                             int64_t depth) {
    int64_t elements =
        lines->is_along_depth ? side * round_up(depth, QUAD) : depth * round_up(side, QUAD);
    return needs_widening(plan, lines) ? elements * (int64_t)sizeof(float) : 0;
}

/* Replaces an operand by an aligned float32 copy, which it returns. Each element is widened once,
 * where the tiles would each do it again. */
static void *widen_operand(hp_ctx *c, const void **data, gemm_lines *lines, int64_t side,
                           int64_t depth) {
    line_widening copy = {.format = (gemm_format)lines->format,
                          .from = *data,
                          .from_stride = lines->stride,
                          .count = lines->is_along_depth ? side : depth,
                          .length = lines->is_along_depth ? depth : side};
    copy.to_stride = round_up(copy.length, QUAD);
    copy.to = gpu_scratch(c, (size_t)(copy.count * copy.to_stride) * sizeof(float));
    gpu_widen_lines(c, &copy);
    *data = copy.to;
    *lines = (gemm_lines){.stride = copy.to_stride,
                          .format = GEMM_NATIVE,
                          .is_along_depth = lines->is_along_depth,
                          .is_aligned = true};
    return copy.to;
}

/* ---- Scheduling ---- */

/* The tiles of the last wave keep as many chains as take the time that the rest of a `wave` of
 * blocks needs for the others. */
static gemm_schedule balance(int64_t tiles, int64_t chains, int64_t wave) {
    int64_t last = tiles % wave;
    double demand = SPLIT_CHAIN_COST * (double)last;
    int64_t leading = (int64_t)((double)chains * demand / (demand + (double)(wave - last))) + 1;
    bool splits = last > 0 && leading < chains;
    return (gemm_schedule){.tiles = (int32_t)tiles,
                           .whole_tiles = (int32_t)(splits ? tiles - last : tiles),
                           .chains = (int32_t)chains,
                           .leading_chains = (int32_t)(splits ? leading : chains)};
}

static int64_t count_split_chains(gemm_schedule s) {
    return (int64_t)(s.tiles - s.whole_tiles) * (s.chains - s.leading_chains);
}

static int64_t workspace_bytes(const gemm_plan *plan, gemm_schedule s) {
    return count_split_chains(s) * plan->tiling->rows * GEMM_TILE_COLUMNS * (int64_t)sizeof(float);
}

/* Schedules as much of the `depth` as the scratch memory allows. */
static gemm_schedule schedule(const gemm_plan *plan, int64_t depth) {
    const gemm_launch *p = &plan->launch;
    int64_t most =
        min_i64(most_chains_of(plan, &p->a, p->rows), most_chains_of(plan, &p->b, p->columns));
    gemm_schedule s = balance(plan->tiles, min_i64(divide_up(depth, GEMM_CHAIN), most), plan->wave);
    while (workspace_bytes(plan, s) > plan->most_workspace_bytes)
        s = balance(plan->tiles, divide_up(s.chains, 2), plan->wave);
    return s;
}

/* ---- Launching ---- */

static void launch(hp_ctx *c, const gemm_plan *plan) {
    gemm_schedule s = plan->launch.schedule;
    gpu_kernel kernel = {
        .source = "kernels/gpu/gemm.cl", .name = "gemm", .variant = plan->tiling->variant};
    int64_t split_chains = count_split_chains(s);
    void *workspace = split_chains > 0 ? gpu_scratch(c, (size_t)workspace_bytes(plan, s)) : NULL;
    gpu_launch(c, &kernel, gpu_grid_of(s.tiles + split_chains, 1, 1), GEMM_THREADS,
               GPU_ARGUMENTS(gpu_buffer(plan->out), gpu_buffer(workspace), gpu_buffer(plan->a),
                             gpu_buffer(plan->b), gpu_buffer(plan->start),
                             GPU_STRUCT_OF(plan->launch)));
    if (workspace) {
        int64_t parts = divide_up(
            min_i64(plan->launch.rows, plan->tiling->rows) * GEMM_TILE_COLUMNS, GEMM_THREADS);
        kernel.name = "gemm_add_split_chains";
        gpu_launch(c, &kernel, gpu_grid_of(s.tiles - s.whole_tiles, parts, 1), GEMM_THREADS,
                   GPU_ARGUMENTS(gpu_buffer(plan->out), gpu_buffer(workspace),
                                 GPU_STRUCT_OF(plan->launch)));
    }
    gpu_scratch_free(c, workspace);
}

static void widen_and_launch(hp_ctx *c, gemm_plan plan) {
    gemm_launch *p = &plan.launch;
    void *copies[2] = {NULL, NULL};
    if (needs_widening(&plan, &p->a))
        copies[0] = widen_operand(c, &plan.a, &p->a, p->rows, p->depth);
    if (needs_widening(&plan, &p->b))
        copies[1] = widen_operand(c, &plan.b, &p->b, p->columns, p->depth);
    launch(c, &plan);
    gpu_scratch_free(c, copies[0]);
    gpu_scratch_free(c, copies[1]);
}

static const void *skip_steps(const void *data, const gemm_lines *lines, int64_t steps) {
    int64_t elements = steps * (lines->is_along_depth ? 1 : lines->stride);
    return (const char *)data + row_format_bytes((gemm_format)lines->format, elements);
}

/* Makes the plan that of the depth after the part that has been launched. */
static void move_on(gemm_plan *plan) {
    gemm_launch *p = &plan->launch;
    plan->a = skip_steps(plan->a, &p->a, p->depth);
    plan->b = skip_steps(plan->b, &p->b, p->depth);
    plan->start = plan->out;
    p->start = p->out;
    p->has_start = true;
}

/* Multiplies without the low-rank term. A product of no depth is launched too, for its bias. */
static bool multiply(hp_ctx *c, const gemm_arguments *p) {
    gemm_plan plan = plan_product(p, &gpu_current(c)->properties);
    if (plan.tiles > MOST_TILES)
        return CTX_FAIL(c, HP_ERROR_ARGUMENT,
                        "a product of %lld tiles is too large for a GPU; split its batch",
                        (long long)plan.tiles);
    for (int64_t depth = p->depth;; move_on(&plan)) {
        gemm_schedule s = schedule(&plan, depth);
        plan.launch.schedule = s;
        plan.launch.depth = (int32_t)min_i64(depth, (int64_t)s.chains * GEMM_CHAIN);
        widen_and_launch(c, plan);
        depth -= plan.launch.depth;
        if (depth == 0 || !ctx_ok(c))
            return ctx_ok(c);
    }
}

/* A low-rank term is one more chain, so a product of its own adds it with the same bits. */
static gemm_arguments term_as_product(const gemm_arguments *p) {
    const low_rank_term *term = &p->term;
    return (gemm_arguments){
        .dtype = p->dtype,
        .a = {.data = term->left, .row_stride = term->rank, .column_stride = 1},
        .b = {.data = term->right, .row_stride = term->right_stride, .column_stride = 1},
        .out = p->out,
        .out_gap = p->out_gap,
        .accumulates = true,
        .rows = p->rows,
        .columns = p->columns,
        .depth = term->rank};
}

bool gpu_gemm(hp_ctx *c, const gemm_arguments *p) {
    gemm_arguments term = term_as_product(p);
    return (fast_gemm_applies(c, gpu_current(c), p) ? fast_gemm : multiply)(c, p) &&
           (term.depth == 0 || multiply(c, &term));
}

/* ---- In a dry run ---- */

/* The first launch of a product takes the most of its depth. A low-rank term is a single chain of
 * float32, which needs next to nothing. */
int64_t gpu_gemm_scratch_bytes(const hp_ctx *c, const gemm_arguments *p) {
    const gpu *g = c->devices->planned_gpu;
    gemm_arguments aligned = *p;
    aligned.a.data = NULL;
    aligned.b.data = NULL;
    if (fast_gemm_applies(c, g, &aligned))
        return fast_gemm_scratch_bytes(&aligned);
    gemm_plan plan = plan_product(&aligned, &g->properties);
    if (plan.tiles == 0 || plan.tiles > MOST_TILES)
        return 0;
    gemm_schedule s = schedule(&plan, p->depth);
    int64_t depth = min_i64(p->depth, (int64_t)s.chains * GEMM_CHAIN);
    return workspace_bytes(&plan, s) +
           widened_bytes(&plan, &plan.launch.a, plan.launch.rows, depth) +
           widened_bytes(&plan, &plan.launch.b, plan.launch.columns, depth);
}
