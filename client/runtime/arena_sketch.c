/* Best fit over a list of gaps, by the rules of runtime/arena.c. */
#include "runtime/arena_sketch.h"

static void remove_gap(arena_sketch *self, arena_span *gap) {
    *gap = self->gaps[--self->gap_count];
}

arena_span arena_sketch_place(arena_sketch *self, size_t bytes) {
    arena_span *best = NULL;
    for (arena_span *gap = self->gaps; gap < self->gaps + self->gap_count; gap++)
        if (gap->bytes >= bytes && (!best || gap->bytes < best->bytes))
            best = gap;
    arena_span block = {.start = best ? best->start : self->end, .bytes = bytes};
    if (!best)
        self->end += bytes;
    else if (best->bytes == bytes)
        remove_gap(self, best);
    else
        *best = (arena_span){.start = best->start + bytes, .bytes = best->bytes - bytes};
    self->bytes += bytes;
    if (self->end > self->reached)
        self->reached = self->end;
    if (self->bytes > self->peak_bytes)
        self->peak_bytes = self->bytes;
    return block;
}

void arena_sketch_free(arena_sketch *self, arena_span block) {
    self->bytes -= block.bytes;
    for (size_t i = self->gap_count; i-- > 0;) {
        arena_span *gap = &self->gaps[i];
        if (gap->start + gap->bytes == block.start)
            block.start = gap->start;
        else if (gap->start != block.start + block.bytes)
            continue;
        block.bytes += gap->bytes;
        remove_gap(self, gap);
    }
    if (block.start + block.bytes == self->end)
        self->end = block.start;
    else if (self->gap_count < ARENA_SKETCH_MOST_GAPS)
        self->gaps[self->gap_count++] = block;
}

size_t arena_sketch_waste(const arena_sketch *self) {
    return self->reached - self->peak_bytes;
}
