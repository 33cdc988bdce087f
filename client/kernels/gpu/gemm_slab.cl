/* Moves a GEMM's operands into shared memory, a slab at a time: SLAB_STEPS of the depth, for a
 * tile's whole side. Whatever the operand's form, a slab is float32, with a row for each step. */
#pragma once

#include "kernels/gpu/gemm_types.h"
#include "kernels/gpu/widen.cl"

enum {
    SLAB_STEPS = 16,
    /* After each QUAD rows. It puts the quads that a warp transposes into different banks. */
    SLAB_SKEW = 8,
    MOST_QUADS = GEMM_TILE_COLUMNS * SLAB_STEPS / QUAD / GEMM_THREADS /* of a slab, for a thread */
};

/* Where a step's row begins in a slab that is `side` wide. */
#define SLAB_ROW(step, side) ((step) * (side) + (step) / QUAD * SLAB_SKEW)
#define SLAB_FLOATS(side) SLAB_ROW(SLAB_STEPS, side)

DEVICE int64_t step_stride(const gemm_lines *lines) {
    return lines->is_along_depth ? 1 : lines->stride;
}

DEVICE int64_t side_stride(const gemm_lines *lines) {
    return lines->is_along_depth ? lines->stride : 1;
}

/* One of the quads that a thread moves for each slab. */
typedef struct slab_quad {
    element_cursor next; /* in the matrix, for the next slab */
    int step;            /* of its first element, in the slab */
    int place;           /* of that element in shared memory */
    int count;           /* the elements from its first to the tile's edge, across a side */
    raw_quad raw;
} slab_quad;

/* A thread's share in reading one operand. */
typedef struct slab_reader {
    int format;
    bool is_along_depth;
    bool is_aligned;
    int side; /* of the tile; a constant, so that the loops over quads unroll */
    int64_t slab_stride;
    slab_quad quads[MOST_QUADS];
} slab_reader;

/* Begins at element `first`, for a tile that has `length` of its `side` inside the matrix. Where
 * `is_plain` is true, the lines are known to be aligned float32.
 *
 * Neighbouring threads take neighbouring quads of a line, so that their loads coalesce. Past the
 * matrix's side a thread reads the tile's first elements again. Their products are never stored,
 * and so a tile at the edge needs no other code. */
DEVICE slab_reader start_reading(GLOBAL const char *data, const gemm_lines *lines, int64_t first,
                                 int length, int side, bool is_plain) {
    slab_reader self;
    self.format = is_plain ? GEMM_NATIVE : lines->format;
    self.is_along_depth = lines->is_along_depth;
    self.is_aligned = is_plain || lines->is_aligned;
    self.side = side;
    self.slab_stride = SLAB_STEPS * step_stride(lines);
    UNROLL
    for (int i = 0; i < MOST_QUADS; i++) {
        uint32_t element = (i * GEMM_THREADS + thread_index()) * QUAD;
        uint32_t step = self.is_along_depth ? element % SLAB_STEPS : element / side;
        int across = self.is_along_depth ? element / SLAB_STEPS : element % side;
        int read = across < length ? across : 0;
        self.quads[i].next = locate(data, self.format,
                                    first + step * step_stride(lines) + read * side_stride(lines));
        self.quads[i].step = step;
        self.quads[i].place = SLAB_ROW(step, side) + across;
        self.quads[i].count = length - read;
        self.quads[i].raw = make_uint4(0, 0, 0, 0);
    }
    return self;
}

/* A narrow slab has fewer quads than there are threads. */
DEVICE bool has_quad(const slab_reader *self, int i) {
    int rest = self->side * SLAB_STEPS / QUAD - i * GEMM_THREADS;
    return rest >= GEMM_THREADS || (rest > 0 && thread_index() < rest);
}

/* Starts the loads of the next slab, where the depth has `steps` from that slab on. */
DEVICE void fetch_slab(slab_reader *self, int steps) {
    UNROLL
    for (int i = 0; i < MOST_QUADS; i++) {
        slab_quad *quad = &self->quads[i];
        if (has_quad(self, i) && quad->step < steps)
            quad->raw = fetch_quad(quad->next, self->format, self->is_aligned,
                                   self->is_along_depth ? steps - quad->step : quad->count);
        quad->next = advance(quad->next, self->format, self->slab_stride);
    }
}

/* Stores what fetch_slab has fetched. The rows of steps that do not exist get any numbers. */
DEVICE void store_slab(const slab_reader *self, LOCAL float *slab) {
    UNROLL
    for (int i = 0; i < MOST_QUADS; i++) {
        float4 values = widen_quad(self->quads[i].raw, self->format, self->is_aligned);
        LOCAL float *to = slab + self->quads[i].place;
        if (has_quad(self, i) && self->is_along_depth) {
            to[0] = values.x;
            to[self->side] = values.y;
            to[2 * self->side] = values.z;
            to[3 * self->side] = values.w;
        } else if (has_quad(self, i)) {
            *(LOCAL float4 *)to = values;
        }
    }
}
