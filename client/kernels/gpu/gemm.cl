/* The float32 GEMM, with the bits that kernels/math/gemm.h defines.
 *
 * A block computes a tile of the result, and each of its threads a micro-tile in registers: 8 x 8
 * of a wide tile, or 4 x 4 of a narrow one. It holds that twice, as the chain at hand and as the
 * total. While a slab of the operands is multiplied, the next is on its way from device memory, and
 * while a step is, the next is on its way from shared memory. So one barrier a slab is enough, and
 * two warps keep a scheduler busy.
 *
 * Wide tiles are bound by the arithmetic, and take only aligned float32. Narrow ones are bound by
 * memory, and read every format as it lies. */
/* VARIANTS: IS_WIDE=0|1 */
#include "kernels/gpu/gemm_slab.cl"

enum {
    WARP = 32,
    TILE_ROWS = IS_WIDE ? GEMM_WIDE_ROWS : GEMM_NARROW_ROWS,
    TILE_COLUMNS = GEMM_TILE_COLUMNS,
    RESIDENT_BLOCKS = IS_WIDE ? GEMM_WIDE_BLOCKS : GEMM_NARROW_BLOCKS,
    MICRO = IS_WIDE ? 2 * QUAD : QUAD, /* the rows of a micro-tile, and its columns */
    /* A warp has 32 x 64 of a wide tile. The two quads of a micro-tile's side lie half of that
     * apart, so that the warp reads adjacent quads of shared memory. */
    WARP_ROWS = 32,
    WARP_COLUMNS = 64,
    A_FLOATS = SLAB_FLOATS(TILE_ROWS),
    BOTH_FLOATS = A_FLOATS + SLAB_FLOATS(TILE_COLUMNS),
    GROUP_ROWS = 8 /* of tiles, that are computed together so as to share the L2 cache */
};

/* ---- Tiles, and the blocks that compute them ---- */

typedef struct tile {
    int batch;
    int64_t row; /* the first, in the result */
    int64_t column;
    int rows; /* those that are inside the result */
    int columns;
} tile;

/* Tiles are numbered by batch, then by group of rows, and within a group column by column. */
DEVICE tile tile_at(const gemm_launch *p, uint32_t number) {
    uint32_t down = (uint32_t)((p->rows + TILE_ROWS - 1) / TILE_ROWS);
    uint32_t across = (uint32_t)((p->columns + TILE_COLUMNS - 1) / TILE_COLUMNS);
    uint32_t in_matrix = number % (down * across);
    uint32_t group_row = in_matrix / across / GROUP_ROWS * GROUP_ROWS;
    uint32_t group_rows = min(down - group_row, (uint32_t)GROUP_ROWS);
    uint32_t in_group = in_matrix - group_row * across;
    tile found;
    found.batch = number / (down * across);
    found.row = (int64_t)(group_row + in_group % group_rows) * TILE_ROWS;
    found.column = (int64_t)(in_group / group_rows) * TILE_COLUMNS;
    found.rows = (int)min_i64(p->rows - found.row, TILE_ROWS);
    found.columns = (int)min_i64(p->columns - found.column, TILE_COLUMNS);
    return found;
}

DEVICE int64_t offset_of_tile(gemm_strides strides, tile t) {
    return t.batch * strides.batch + t.row * strides.row + t.column * strides.column;
}

/* What gemm_schedule gives a block. */
typedef struct block_task {
    tile at;
    int first_step;
    int depth;
    int slot; /* the tile of the workspace that it fills; negative if it writes the result */
} block_task;

DEVICE block_task task_of_block(const gemm_launch *p, int block) {
    gemm_schedule s = p->schedule;
    int split_tiles = s.tiles - s.whole_tiles;
    int slot = block - s.tiles;
    int first_chain = slot < 0 ? 0 : s.leading_chains + slot / split_tiles;
    int chains = block < s.whole_tiles ? s.chains : slot < 0 ? s.leading_chains : 1;
    block_task task;
    task.at = tile_at(p, slot < 0 ? block : s.whole_tiles + slot % split_tiles);
    task.first_step = first_chain * GEMM_CHAIN;
    task.depth = min(p->depth - task.first_step, chains * GEMM_CHAIN);
    task.slot = slot;
    return task;
}

/* The index at which a task begins to read an operand, `across` its side. */
DEVICE int64_t first_element(const gemm_launch *p, const gemm_lines *lines, const block_task *task,
                             int64_t across) {
    int64_t index = task->first_step * step_stride(lines) + across * side_stride(lines);
    uint32_t batch = task->at.batch;
    NO_UNROLL
    for (int dimension = p->batch_rank - 1; dimension >= 0; dimension--) {
        index += batch % p->batch_sizes[dimension] * lines->batch_strides[dimension];
        batch /= p->batch_sizes[dimension];
    }
    return index;
}

/* ---- A thread's micro-tile ---- */

typedef struct micro_tile {
    float at[MICRO][MICRO];
} micro_tile;

/* The first row of the thread's micro-tile, in the tile. In a wide tile each four lanes form a
 * square, as shared memory serves 16-byte loads twice as fast where neighbours share them. In a
 * narrow one a warp has four whole rows, so that with few rows most warps need not multiply. */
DEVICE int first_row(void) {
    int warp = (uint32_t)thread_index() / WARP;
    int lane = (uint32_t)thread_index() % WARP;
    return IS_WIDE ? warp / 2 * WARP_ROWS + (lane / 16 * 2 + lane % 2) * QUAD : warp * QUAD;
}

DEVICE int first_column(void) {
    int warp = (uint32_t)thread_index() / WARP;
    int lane = (uint32_t)thread_index() % WARP;
    return IS_WIDE ? warp % 2 * WARP_COLUMNS + lane / 2 % 8 * QUAD : lane * QUAD;
}

/* How far row `i` of a micro-tile lies from its first. */
DEVICE int micro_row(int i) {
    return i / QUAD * (WARP_ROWS / 2) + i % QUAD;
}

DEVICE int micro_column(int j) {
    return j / QUAD * (WARP_COLUMNS / 2) + j % QUAD;
}

#define FOR_EACH_ELEMENT(i, j) \
    UNROLL for (int i = 0; i < MICRO; i++) UNROLL for (int j = 0; j < MICRO; j++)

DEVICE void fill_micro_tile(micro_tile *self, float value) {
    FOR_EACH_ELEMENT (i, j)
        self->at[i][j] = value;
}

/* A thread's micro-tile in device memory. */
typedef struct micro_view {
    GLOBAL float *first;
    int64_t row_stride;
    int64_t column_stride;
    int rows; /* from its first to the end of the tile; negative beyond that */
    int columns;
} micro_view;

DEVICE micro_view view_of(GLOBAL float *data, gemm_strides strides, tile t) {
    micro_view view;
    view.first = data + offset_of_tile(strides, t) + first_row() * strides.row +
                 first_column() * strides.column;
    view.row_stride = strides.row;
    view.column_stride = strides.column;
    view.rows = t.rows - first_row();
    view.columns = t.columns - first_column();
    return view;
}

DEVICE micro_view view_of_slot(GLOBAL float *workspace, int slot, tile t) {
    gemm_strides strides = {TILE_ROWS * TILE_COLUMNS, TILE_COLUMNS, 1};
    tile in_workspace = {slot, 0, 0, t.rows, t.columns};
    return view_of(workspace, strides, in_workspace);
}

DEVICE bool is_inside(micro_view view, int i, int j) {
    return micro_row(i) < view.rows && micro_column(j) < view.columns;
}

DEVICE GLOBAL float *element_of(micro_view view, int i, int j) {
    return view.first + micro_row(i) * view.row_stride + micro_column(j) * view.column_stride;
}

DEVICE void load_micro_tile(micro_tile *self, micro_view from) {
    FOR_EACH_ELEMENT (i, j)
        if (is_inside(from, i, j))
            self->at[i][j] = *element_of(from, i, j);
}

DEVICE void store_by_elements(const micro_tile *self, micro_view to) {
    FOR_EACH_ELEMENT (i, j)
        if (is_inside(to, i, j))
            *element_of(to, i, j) = self->at[i][j];
}

DEVICE void store_by_quads(const micro_tile *self, micro_view to) {
    FOR_EACH_ELEMENT (i, j)
        if (j % QUAD == 0 && is_inside(to, i, j)) {
            const float *quad = &self->at[i][j];
            *(GLOBAL float4 *)(element_of(to, i, 0) + micro_column(j)) =
                make_float4(quad[0], quad[1], quad[2], quad[3]);
        }
}

/* ---- The loop over the depth ---- */

/* The operands of a micro-tile at one step. */
typedef struct fragments {
    float a[MICRO];
    float b[MICRO];
} fragments;

DEVICE void load_quad(float *to, LOCAL const float *from) {
    float4 quad = *(LOCAL const float4 *)from;
    to[0] = quad.x;
    to[1] = quad.y;
    to[2] = quad.z;
    to[3] = quad.w;
}

/* `slabs` has a slab of `a`, and then one of `b`. */
DEVICE fragments load_fragments(LOCAL const float *slabs, int step) {
    LOCAL const float *a = slabs + first_row();
    LOCAL const float *b = slabs + first_column() + A_FLOATS;
    fragments found;
    UNROLL
    for (int i = 0; i < MICRO; i += QUAD) {
        load_quad(found.a + i, a + SLAB_ROW(step, TILE_ROWS) + micro_row(i));
        load_quad(found.b + i, b + SLAB_ROW(step, TILE_COLUMNS) + micro_column(i));
    }
    return found;
}

DEVICE void take_step(micro_tile *chain, const fragments *of) {
    FOR_EACH_ELEMENT (i, j)
        chain->at[i][j] = fmaf(of->a[i], of->b[j], chain->at[i][j]);
}

/* Takes the steps of a slab that is not whole. */
DEVICE void take_last_steps(micro_tile *chain, LOCAL const float *slabs, int steps) {
    NO_UNROLL
    for (int step = 0; step < steps; step++) {
        fragments now = load_fragments(slabs, step);
        take_step(chain, &now);
    }
}

DEVICE void end_chain(micro_tile *total, micro_tile *chain) {
    FOR_EACH_ELEMENT (i, j)
        total->at[i][j] += chain->at[i][j];
    fill_micro_tile(chain, 0);
}

/* Starts the loads of both operands' next slabs, with `remaining` steps of the depth to come. */
DEVICE void fetch_slabs(slab_reader *a, slab_reader *b, int remaining) {
    fetch_slab(a, remaining);
    fetch_slab(b, remaining);
}

DEVICE void store_slabs(const slab_reader *a, const slab_reader *b, LOCAL float *slabs) {
    store_slab(a, slabs);
    store_slab(b, slabs + A_FLOATS);
    sync_threads();
}

/* Adds the chains of `depth` steps to `total`. `shared` has room for two pairs of slabs.
 *
 * The loads for a round start at the end of the round before. At its own start, the compiler would
 * move them down among the multiplications, where they have no time to arrive. */
DEVICE void add_chains(micro_tile *total, slab_reader *a, slab_reader *b, int depth,
                       LOCAL float *shared, bool has_rows) {
    LOCAL float *slabs = shared;
    micro_tile chain;
    fill_micro_tile(&chain, 0);
    fetch_slabs(a, b, depth);
    store_slabs(a, b, slabs);
    fetch_slabs(a, b, depth - SLAB_STEPS);
    fragments now = load_fragments(slabs, 0);
    NO_UNROLL
    for (int end = SLAB_STEPS; end <= depth; end += SLAB_STEPS) {
        if (has_rows) {
            UNROLL
            for (int step = 1; step < SLAB_STEPS; step++) {
                fragments next = load_fragments(slabs, step);
                take_step(&chain, &now);
                now = next;
            }
        }
        slabs = end & SLAB_STEPS ? shared + BOTH_FLOATS : shared;
        store_slabs(a, b, slabs);
        fetch_slabs(a, b, depth - end - SLAB_STEPS);
        fragments next = load_fragments(slabs, 0);
        take_step(&chain, &now); /* the last of the slab before, which hides that load */
        now = next;
        if (end % GEMM_CHAIN == 0)
            end_chain(total, &chain);
    }
    take_last_steps(&chain, slabs, depth % SLAB_STEPS);
    if (depth % GEMM_CHAIN != 0)
        end_chain(total, &chain);
}

/* ---- Kernels ---- */

/* `start` may be `out`. */
KERNEL_BOUNDS(GEMM_THREADS, RESIDENT_BLOCKS)
gemm(BUFFER(out), BUFFER(workspace), READ_ONLY(a), READ_ONLY(b), BUFFER(start), gemm_launch p) {
    BIND(float, out);
    BIND(float, workspace);
    BIND(const char, a);
    BIND(const char, b);
    BIND(float, start);
    SHARED float shared[2 * BOTH_FLOATS] ALIGNED(16);
    block_task task = task_of_block(&p, block_x());
    tile t = task.at;
    slab_reader from_a =
        start_reading(a, &p.a, first_element(&p, &p.a, &task, t.row), t.rows, TILE_ROWS, IS_WIDE);
    slab_reader from_b = start_reading(b, &p.b, first_element(&p, &p.b, &task, t.column), t.columns,
                                       TILE_COLUMNS, IS_WIDE);
    micro_tile total;
    fill_micro_tile(&total, task.slot < 0 ? 0.0F : -0.0F); /* a chain alone must keep its sign */
    if (task.slot < 0 && p.has_start)
        load_micro_tile(&total, view_of(start, p.start, t));
    add_chains(&total, &from_a, &from_b, task.depth, shared, IS_WIDE || first_row() < t.rows);
    micro_view to = task.slot < 0 ? view_of(out, p.out, t) : view_of_slot(workspace, task.slot, t);
    if (task.slot >= 0 || p.is_out_aligned)
        store_by_quads(&total, to);
    else
        store_by_elements(&total, to);
}

/* Adds the chains in the workspace to their tiles, in order. Block (x, y) takes a part of split
 * tile x, with a thread for each element. */
KERNEL(GEMM_THREADS) gemm_add_split_chains(BUFFER(out), READ_ONLY(workspace), gemm_launch p) {
    BIND(float, out);
    BIND(const float, workspace);
    gemm_schedule s = p.schedule;
    tile t = tile_at(&p, s.whole_tiles + block_x());
    int element = block_y() * GEMM_THREADS + thread_index();
    int row = element / TILE_COLUMNS;
    int column = element % TILE_COLUMNS;
    if (row >= t.rows || column >= t.columns)
        return;
    out += offset_of_tile(p.out, t) + row * p.out.row + column * p.out.column;
    float total = *out;
    for (int chain = 0; chain < s.chains - s.leading_chains; chain++) {
        int64_t slot = chain * (s.tiles - s.whole_tiles) + block_x();
        total += workspace[slot * TILE_ROWS * TILE_COLUMNS + element];
    }
    *out = total;
}
