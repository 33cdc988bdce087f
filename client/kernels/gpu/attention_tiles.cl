/* The two products of attention, on tiles of 64 x 64 floats.
 *
 * Each of a block's 128 threads holds 8 x 4 elements of a tile in registers, and so does 128
 * multiply-adds for 12 loads from shared memory. Both operands pass through shared memory
 * row-major, 64 columns at a time, so one kernel serves heads of any size.
 *
 * All threads call a function that takes the shared tiles, and it leaves those free to be written.
 * A loop with a barrier runs at least once, because CPU drivers are slow to compile a barrier that
 * may be skipped. */
#pragma once

#include "kernels/gpu/attention_types.h"

enum {
    TILE = ATTENTION_TILE,
    QUAD = 4,           /* the floats in a 16-byte access */
    THREAD_ROWS = 8,    /* that each thread holds, with QUAD columns */
    PITCH = TILE + QUAD /* in shared memory, so that the rows begin in different banks */
};
enum { THREADS_DOWN = TILE / THREAD_ROWS, THREADS_ACROSS = TILE / QUAD };

typedef struct ALIGNED(16) shared_tiles {
    float left[TILE * PITCH];
    float right[TILE * PITCH];
} shared_tiles;

/* A thread's part of a tile, whose rows are row_at(r). A tile of pairs, such as scores, has the
 * columns pair_at(c). A tile of vectors has the columns from first_column() on. */
typedef struct fragment {
    float at[THREAD_ROWS][QUAD];
} fragment;

#define FOR_EACH_ROW(r) UNROLL for (int r = 0; r < THREAD_ROWS; r++)
#define FOR_EACH_COLUMN(c) UNROLL for (int c = 0; c < QUAD; c++)
#define FOR_EACH_ELEMENT(r, c) \
    FOR_EACH_ROW (r)           \
        FOR_EACH_COLUMN (c)

/* Neighbouring threads read the same address in both operands, so a warp's 16-byte load takes two
 * cycles and not four. A warp's two rows lie half the banks apart. */
DEVICE int row_at(int r) {
    return thread_index() % 2 * (THREADS_DOWN / 2) + thread_index() / 32 + r * THREADS_DOWN;
}

DEVICE int pair_at(int c) {
    return thread_index() / 2 % THREADS_ACROSS + c * THREADS_ACROSS;
}

DEVICE int first_column(void) {
    return pair_at(0) * QUAD;
}

DEVICE LOCAL float *pair_in(LOCAL float *tile, int r, int c) {
    return tile + row_at(r) * PITCH + pair_at(c);
}

DEVICE LOCAL float *quad_in(LOCAL float *tile, int r) {
    return tile + row_at(r) * PITCH + first_column();
}

DEVICE void read_quad(float *to, const LOCAL float *from) {
    float4 quad = *(const LOCAL float4 *)from;
    to[0] = quad.x;
    to[1] = quad.y;
    to[2] = quad.z;
    to[3] = quad.w;
}

/* ---- Between registers and shared memory ----
 *
 * Rare work is done in shared memory, where a loop can index a thread's elements and so need not be
 * unrolled. A thread needs no barrier to read or replace its own pairs, or its own vectors. */

DEVICE void clear_fragment(fragment *f) {
    FOR_EACH_ELEMENT (r, c)
        f->at[r][c] = 0;
}

DEVICE void write_pairs(LOCAL float *tile, const fragment *f) {
    FOR_EACH_ELEMENT (r, c)
        *pair_in(tile, r, c) = f->at[r][c];
}

DEVICE void read_pairs(fragment *f, LOCAL float *tile) {
    FOR_EACH_ELEMENT (r, c)
        f->at[r][c] = *pair_in(tile, r, c);
}

DEVICE void write_vectors(LOCAL float *tile, const fragment *f) {
    FOR_EACH_ROW (r)
        *(LOCAL float4 *)quad_in(tile, r) =
            make_float4(f->at[r][0], f->at[r][1], f->at[r][2], f->at[r][3]);
}

DEVICE void read_vectors(fragment *f, LOCAL float *tile) {
    FOR_EACH_ROW (r)
        read_quad(f->at[r], quad_in(tile, r));
}

/* ---- Between device memory and shared memory ---- */

/* A matrix in device memory, from a tile's corner on. It may be larger or smaller than the tile. */
typedef struct matrix_view {
    GLOBAL float *data;
    int64_t stride;
    int rows;
    int columns;
    bool is_aligned;
} matrix_view;

DEVICE matrix_view from_column(matrix_view m, int column) {
    m.data += column;
    m.columns -= column;
    return m;
}

/* `x`, but NVIDIA's compiler cannot move what follows from it out of a loop. It would compute every
 * address once and for all, and keep them in more registers than there are. */
DEVICE int not_hoisted(int x) {
#ifndef __OPENCL_VERSION__
    asm volatile("" : "+r"(x));
#endif
    return x;
}

/* This thread's rows of a matrix, from its first column on. */
DEVICE matrix_view own_vectors(matrix_view m) {
    int row = not_hoisted(row_at(0));
    m.data += row * m.stride;
    m.stride *= THREADS_DOWN;
    m.rows = (min(m.rows, (int)TILE) - row + THREADS_DOWN - 1) / THREADS_DOWN;
    m = from_column(m, not_hoisted(first_column()));
    m.rows = m.columns > 0 ? m.rows : 0;
    return m;
}

/* tile = matrix * factor. Outside the matrix a thread repeats its last row, so that its loads need
 * no branches and are in flight together. If it has none, it writes zeros. */
DEVICE void load_vectors(LOCAL float *tile, matrix_view matrix, float factor) {
    matrix_view from = own_vectors(matrix);
    if (from.is_aligned && from.rows > 0) {
        FOR_EACH_ROW (r) {
            float4 quad = *(const GLOBAL float4 *)from.data;
            from.data += r + 1 < from.rows ? from.stride : 0;
            *(LOCAL float4 *)quad_in(tile, r) =
                make_float4(quad.x * factor, quad.y * factor, quad.z * factor, quad.w * factor);
        }
        return;
    }
    NO_UNROLL for (int r = 0; r < THREAD_ROWS; r++) {
        FOR_EACH_COLUMN (c) {
            bool exists = r < from.rows && c < from.columns;
            quad_in(tile, r)[c] = exists ? from.data[r * from.stride + c] * factor : 0;
        }
    }
}

DEVICE void store_vectors(matrix_view matrix, LOCAL float *tile) {
    matrix_view to = own_vectors(matrix);
    NO_UNROLL for (int r = 0; r < to.rows; r++) {
        GLOBAL float *row = to.data + r * to.stride;
        if (to.is_aligned)
            *(GLOBAL float4 *)row = *(const LOCAL float4 *)quad_in(tile, r);
        else
            FOR_EACH_COLUMN (c)
                if (c < to.columns)
                    row[c] = quad_in(tile, r)[c];
    }
}

/* ---- The dot products of all pairs of rows ---- */

DEVICE void add_dot_products(fragment *pairs, const LOCAL shared_tiles *tiles, int depth) {
    int k = 0;
    NO_UNROLL for (; k + QUAD <= depth; k += QUAD) {
        float right[QUAD][QUAD];
        FOR_EACH_COLUMN (c)
            read_quad(right[c], tiles->right + pair_at(c) * PITCH + k);
        FOR_EACH_ROW (r) {
            float left[QUAD];
            read_quad(left, tiles->left + row_at(r) * PITCH + k);
            FOR_EACH_COLUMN (i)
                FOR_EACH_COLUMN (c)
                    pairs->at[r][c] = fmaf(left[i], right[c][i], pairs->at[r][c]);
        }
    }
    NO_UNROLL for (; k < depth; k++) {
        FOR_EACH_ELEMENT (r, c)
            pairs->at[r][c] = fmaf(tiles->left[row_at(r) * PITCH + k],
                                   tiles->right[pair_at(c) * PITCH + k], pairs->at[r][c]);
    }
}

/* pairs = (left * left_factor) (right * right_factor)^T. Each element is one chain. */
DEVICE void multiply_pairs(LOCAL shared_tiles *tiles, fragment *pairs, matrix_view left,
                           float left_factor, matrix_view right, float right_factor) {
    clear_fragment(pairs);
    int column = 0;
    do {
        load_vectors(tiles->left, from_column(left, column), left_factor);
        load_vectors(tiles->right, from_column(right, column), right_factor);
        sync_threads();
        add_dot_products(pairs, tiles, min(left.columns - column, (int)TILE));
        sync_threads();
        column += TILE;
    } while (column < left.columns);
}

/* ---- Weighted sums of rows ---- */

/* The pairs of a tile that count: row i has the columns from i + low up to i + high, as far as they
 * lie from `begin` up to `end`. */
typedef struct tile_band {
    int low;
    int high;
    int begin;
    int end;
} tile_band;

DEVICE bool is_whole_tile(tile_band band) {
    return band.begin == 0 && band.end == TILE && band.low <= 1 - TILE && band.high >= TILE;
}

DEVICE bool is_between_diagonals(tile_band band, int row, int column) {
    return (uint32_t)(column - row - band.low) < (uint32_t)(band.high - band.low);
}

DEVICE void add_all_terms(fragment *sums, const LOCAL shared_tiles *tiles) {
    NO_UNROLL for (int k = 0; k < TILE; k += QUAD) {
        float terms[QUAD][QUAD];
        FOR_EACH_COLUMN (i)
            read_quad(terms[i], tiles->right + (k + i) * PITCH + first_column());
        FOR_EACH_ROW (r) {
            float weights[QUAD];
            read_quad(weights, tiles->left + row_at(r) * PITCH + k);
            FOR_EACH_COLUMN (i)
                FOR_EACH_COLUMN (c)
                    sums->at[r][c] = fmaf(weights[i], terms[i][c], sums->at[r][c]);
        }
    }
}

/* A term outside the band is left out. A weight of zero would not do, as the term may be a NaN. */
DEVICE void add_terms_in_band(fragment *sums, const LOCAL shared_tiles *tiles, tile_band band) {
    int first_row = not_hoisted(row_at(0));
    NO_UNROLL for (int k = band.begin; k < band.end; k++) {
        float term[QUAD];
        read_quad(term, tiles->right + k * PITCH + first_column());
        FOR_EACH_ROW (r) {
            int row = first_row + r * THREADS_DOWN;
            float weight = tiles->left[row * PITCH + k];
            if (is_between_diagonals(band, row, k))
                FOR_EACH_COLUMN (c)
                    sums->at[r][c] = fmaf(weight, term[c], sums->at[r][c]);
        }
    }
}

/* Continues the chains of `sums` with the rows of `terms`, times the weights in the left tile. */
DEVICE void add_weighted_rows(LOCAL shared_tiles *tiles, fragment *sums, matrix_view terms,
                              tile_band band) {
    load_vectors(tiles->right, terms, 1);
    sync_threads();
    if (is_whole_tile(band))
        add_all_terms(sums, tiles);
    else
        add_terms_in_band(sums, tiles, band);
    sync_threads();
}

/* ---- Results that grow over several steps ----
 *
 * One that is no wider than a tile stays in registers until its last step. A wider one waits in its
 * place in device memory, where each thread reads only what it has written. */

typedef struct running_result {
    fragment sums;
    matrix_view place;
} running_result;

/* A block's meeting with one of the other tiles. */
typedef struct tile_step {
    tile_band band;
    bool is_first;
    bool is_last;
} tile_step;

DEVICE void start_result(running_result *result, matrix_view place) {
    clear_fragment(&result->sums);
    result->place = place;
}

/* These two pass the sums through the right tile. */
DEVICE void resume_columns(LOCAL shared_tiles *tiles, running_result *result, int column,
                           tile_step now) {
    if (result->place.columns <= TILE)
        return;
    matrix_view from = from_column(result->place, column);
    from.rows = now.is_first ? 0 : from.rows;
    load_vectors(tiles->right, from, 1);
    read_vectors(&result->sums, tiles->right);
}

DEVICE void suspend_columns(LOCAL shared_tiles *tiles, const running_result *result, int column,
                            tile_step now) {
    if (result->place.columns <= TILE && !now.is_last)
        return;
    write_vectors(tiles->right, &result->sums);
    store_vectors(from_column(result->place, column), tiles->right);
}
