/* A matrix product whose sums stay in registers, a patch of the result at a time.
 *
 * A block of the right matrix is packed to stay in the second cache, and the rows of the left one
 * pass over it from where they are. The next block is fetched behind the arithmetic. So a product
 * of few rows, as with a small micro-batch, does not wait for its weights to come from memory.
 *
 * The order of an element's sum depends on the depth alone, so any cut of the result among threads
 * gives the same bits. */
#include "kernels/vector/transpose.h"

#if LANES == MULTIPLY_LANES

enum {
    ROWS = 6, /* of a patch */
    COLUMNS = MULTIPLY_COLUMNS,
    VECTORS = COLUMNS / LANES,
    LINE = 64 / sizeof(float),
    STRETCH = 64 /* steps between two turns at fetching */
};

/* Memory to fetch, a cache line at a time: `runs` stretches that lie `stride` apart. */
typedef struct fetching {
    const float *run;
    int64_t at;
    int64_t length;
    int64_t stride;
    int64_t runs;
    int64_t lines_per_turn;
} fetching;

static strided_matrix from_element(strided_matrix m, int64_t row, int64_t column) {
    m.data += row * m.row_stride + column * m.column_stride;
    return m;
}

/* So that it is done after that many turns. */
static fetching plan_fetching(strided_matrix m, int64_t rows, int64_t columns, int64_t turns) {
    fetching plan = m.column_stride == 1 ? (fetching){m.data, 0, columns, m.row_stride, rows}
                                         : (fetching){m.data, 0, rows, m.column_stride, columns};
    plan.lines_per_turn = divide_up(plan.runs * divide_up(plan.length, LINE), turns);
    return plan;
}

VEC_INLINE void fetch_some(fetching *next) {
    for (int64_t line = 0; line < next->lines_per_turn && next->runs > 0; line++) {
        __builtin_prefetch(next->run + next->at, 0, 2);
        next->at += LINE;
        if (next->at < next->length)
            continue;
        next->at = 0;
        next->run += next->stride;
        next->runs--;
    }
}

typedef struct patch {
    strided_matrix left;
    const float *right; /* packed */
    int64_t depth;
    const float *start; /* what the sums are added to, or NULL */
    int64_t start_stride;
    float *out;
    int64_t out_stride;
    int64_t rows;
    int64_t columns;
    fetching next_band;
    fetching next_block;
} patch;

typedef vec patch_sums[ROWS][VECTORS];

/* Apart, so that the sums need not be saved around the calls for the edges. */
static __attribute__((noinline)) void store_edge(const patch *p, patch_sums sums) {
    for (int64_t row = 0; row < p->rows; row++) {
        for (int64_t column = 0; column < p->columns; column += LANES) {
            vec sum = sums[row][column / LANES];
            if (p->start)
                sum += vec_load(p->start + row * p->start_stride + column, p->columns - column);
            vec_store(p->out + row * p->out_stride + column, sum, p->columns - column);
        }
    }
}

VEC_INLINE void store_patch(const patch *p, patch_sums sums, int rows, int vectors) {
    patch_sums edge;
    bool is_whole = p->rows == rows && p->columns == vectors * LANES;
    const patch own = *p;
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++) {
            vec sum = sums[row][v];
            if (is_whole && own.start)
                sum += vec_load(own.start + row * own.start_stride + v * LANES, LANES);
            if (is_whole)
                vec_store(own.out + row * own.out_stride + v * LANES, sum, LANES);
            else
                edge[row][v] = sum;
        }
    }
    if (!is_whole)
        store_edge(p, edge);
}

VEC_INLINE void add_step(patch_sums sums, int rows, int vectors, const float *const *left,
                         int64_t at, const float *right) {
    vec across[VECTORS];
#pragma GCC unroll VECTORS
    for (int v = 0; v < vectors; v++)
        across[v] = vec_load(right + v * LANES, LANES);
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++) {
        vec factor = vec_of(left[row][at]);
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++)
            sums[row][v] = vec_fma(factor, across[v], sums[row][v]);
    }
}

/* Rows that the patch lacks are computed as copies of its last. */
VEC_INLINE void multiply_patch_as(patch *p, int rows, int vectors) {
    patch_sums sums;
    const float *left[ROWS];
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++) {
        int64_t own = min_i64(row, p->rows - 1);
        left[row] = p->left.data + own * p->left.row_stride;
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++) {
            sums[row][v] = (vec){0};
            __builtin_prefetch(p->out + own * p->out_stride + v * LANES, 1, 2);
        }
    }
    const float *right = p->right;
    int64_t step_stride = p->left.column_stride;
    int64_t at = 0;
    for (int64_t turn = 0; turn * STRETCH < p->depth; turn++) {
        fetch_some(&p->next_band);
        fetch_some(&p->next_block);
        const float *end = right + min_i64(STRETCH, p->depth - turn * STRETCH) * COLUMNS;
#pragma GCC unroll 4
        for (; right < end; right += COLUMNS, at += step_stride)
            add_step(sums, rows, vectors, left, at, right);
    }
    store_patch(p, sums, rows, vectors);
}

VEC_INLINE void multiply_patch_of_width(patch *p, int vectors) {
    if (p->rows <= ROWS / 3)
        multiply_patch_as(p, ROWS / 3, vectors);
    else if (p->rows <= 2 * ROWS / 3)
        multiply_patch_as(p, 2 * ROWS / 3, vectors);
    else
        multiply_patch_as(p, ROWS, vectors);
}

static __attribute__((noinline)) void multiply_patch(patch *p) {
    if (p->columns <= LANES)
        multiply_patch_of_width(p, 1);
    else if (p->columns <= 2 * LANES)
        multiply_patch_of_width(p, 2);
    else
        multiply_patch_of_width(p, VECTORS);
}

/* Into panels of COLUMNS. What lies past the matrix is zeros, as garbage can be slow. */
static void pack_block(float *packed, strided_matrix m, int64_t depth, int64_t columns) {
    int64_t whole = columns - columns % COLUMNS;
    if (whole < columns)
        memset(packed + whole * depth, 0, (size_t)depth * COLUMNS * sizeof *packed);
    for (int64_t column = 0; m.column_stride != 1 && column < columns; column += COLUMNS)
        transpose(packed + column * depth, COLUMNS, m.data + column * m.column_stride,
                  m.column_stride, min_i64(COLUMNS, columns - column), depth);
    for (int64_t step = 0; m.column_stride == 1 && step < depth; step++) {
        const float *from = m.data + step * m.row_stride;
        float *to = packed + step * COLUMNS;
        for (int64_t column = 0; column < whole; column += COLUMNS)
            memcpy(to + column * depth, from + column, COLUMNS * sizeof *to);
        for (int64_t column = whole; column < columns; column += LANES)
            vec_store(to + whole * depth + column - whole,
                      vec_load(from + column, columns - column), LANES);
    }
}

typedef struct block {
    int64_t column;
    int64_t columns;
    int64_t step;
    int64_t depth;
} block;

/* Some rows of a transposed matrix, whose steps would otherwise crowd a few sets of the cache. */
static strided_matrix copy_band(float *copy, strided_matrix m, int64_t rows, int64_t depth) {
    for (int64_t step = 0; step < depth; step++)
        for (int64_t row = 0; row < rows; row += LANES)
            vec_store(copy + step * MULTIPLY_BAND + row,
                      vec_load(m.data + step * m.column_stride + row, rows - row), LANES);
    return (strided_matrix){copy, 1, MULTIPLY_BAND};
}

/* The patches side by side that begin in a row of the result. */
static void multiply_strip(const multiply_arguments *a, const float *packed, block now, int64_t row,
                           patch *p) {
    for (int64_t column = 0; column < now.columns; column += COLUMNS) {
        p->right = packed + column * now.depth;
        p->columns = min_i64(COLUMNS, now.columns - column);
        p->out = a->out + row * a->out_stride + now.column + column;
        if (now.step > 0)
            p->start = p->out;
        else if (a->bias)
            p->start = a->bias + now.column + column;
        multiply_patch(p);
    }
}

static void multiply_block(const multiply_arguments *a, float *scratch, block now, block next) {
    pack_block(scratch, from_element(a->right, now.step, now.column), now.depth, now.columns);
    int64_t turns_per_strip = divide_up(now.columns, COLUMNS) * divide_up(now.depth, STRETCH);
    patch p = {.depth = now.depth,
               .start_stride = now.step > 0 ? a->out_stride : 0,
               .out_stride = a->out_stride};
    if (next.columns > 0)
        p.next_block = plan_fetching(from_element(a->right, next.step, next.column), next.depth,
                                     next.columns, divide_up(a->rows, ROWS) * turns_per_strip);
    bool is_transposed = a->left.column_stride != 1;
    for (int64_t first = 0; first < a->rows; first += MULTIPLY_BAND) {
        int64_t rows = min_i64(MULTIPLY_BAND, a->rows - first);
        int64_t next_rows = min_i64(MULTIPLY_BAND, a->rows - first - rows);
        strided_matrix band = from_element(a->left, first, now.step);
        if (is_transposed && next_rows > 0)
            p.next_band = plan_fetching(from_element(band, rows, 0), next_rows, now.depth,
                                        MULTIPLY_BAND / ROWS * turns_per_strip);
        if (is_transposed)
            band = copy_band(scratch + MULTIPLY_BLOCK, band, rows, now.depth);
        for (int64_t row = 0; row < rows; row += ROWS) {
            p.left = from_element(band, row, 0);
            p.rows = min_i64(ROWS, rows - row);
            multiply_strip(a, scratch, now, first + row, &p);
        }
    }
}

/* Blocks go down the right matrix, and then across. One without columns lies past its end. */
static block find_block(const multiply_arguments *a, int64_t number) {
    int64_t down = divide_up(a->depth, MULTIPLY_DEPTH);
    int64_t depth = min_i64(round_up(divide_up(a->depth, down), LANES), a->depth);
    int64_t columns = MULTIPLY_BLOCK / depth / COLUMNS * COLUMNS;
    down = divide_up(a->depth, depth);
    block found = {.column = number / down * columns, .step = number % down * depth};
    found.columns = min_i64(columns, a->columns - found.column);
    found.depth = min_i64(depth, a->depth - found.step);
    return found;
}

void KERNEL(multiply)(const void *arguments, piece part) {
    const multiply_arguments *a = arguments;
    for (int64_t number = 0; find_block(a, number).columns > 0; number++)
        multiply_block(a, part.scratch, find_block(a, number), find_block(a, number + 1));
}

#endif
