/* Keeps the books of a pool. Blocks are many and gaps few, so the blocks are searched by halves and
 * the gaps one by one. */
#include "device/block_pool.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/array.h"

bool block_pool_reserve(block_pool *self) {
    size_t blocks = self->used_count + 1;
    pool_block *used = array_reserve(self->used, &self->used_capacity, blocks, sizeof *used);
    if (!used)
        return false;
    self->used = used;
    /* A gap ends at a block or at the end of a segment. */
    size_t most_gaps = blocks + self->segment_count + 1;
    pool_block *gaps = array_reserve(self->gaps, &self->gap_capacity, most_gaps, sizeof *gaps);
    if (gaps)
        self->gaps = gaps;
    return gaps != NULL;
}

void block_pool_add_segment(block_pool *self, void *segment, size_t bytes) {
    self->gaps[self->gap_count++] = (pool_block){
        .address = segment, .bytes = bytes, .segment = segment, .segment_bytes = bytes};
    self->segment_count++;
    self->segment_bytes += bytes;
}

static void remove_gap(block_pool *self, pool_block *gap) {
    *gap = self->gaps[--self->gap_count];
}

/* The index of the first block in use that does not begin below `address`. */
static size_t find_used(const block_pool *self, const char *address) {
    size_t low = 0;
    size_t high = self->used_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)self->used[middle].address < (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Ties go by address, so that the choice does not depend on the order of the list. */
static bool is_better_fit(const pool_block *gap, const pool_block *best) {
    return gap->bytes < best->bytes ||
           (gap->bytes == best->bytes && (uintptr_t)gap->address < (uintptr_t)best->address);
}

void *block_pool_take(block_pool *self, size_t bytes) {
    pool_block *best = NULL;
    for (size_t i = 0; i < self->gap_count; i++)
        if (self->gaps[i].bytes >= bytes && (!best || is_better_fit(&self->gaps[i], best)))
            best = &self->gaps[i];
    if (!best)
        return NULL;
    pool_block taken = *best;
    taken.bytes = bytes;
    best->address += bytes;
    best->bytes -= bytes;
    if (best->bytes == 0)
        remove_gap(self, best);

    size_t place = find_used(self, taken.address);
    memmove(self->used + place + 1, self->used + place, (self->used_count - place) * sizeof taken);
    self->used[place] = taken;
    self->used_count++;
    return taken.address;
}

/* Adds a gap, joined with its neighbours in the same segment. */
static void add_gap(block_pool *self, pool_block freed) {
    for (size_t i = self->gap_count; i-- > 0;) {
        pool_block *gap = &self->gaps[i];
        if (gap->segment != freed.segment)
            continue;
        if (gap->address + gap->bytes == freed.address)
            freed.address = gap->address;
        else if (gap->address != freed.address + freed.bytes)
            continue;
        freed.bytes += gap->bytes;
        remove_gap(self, gap);
    }
    self->gaps[self->gap_count++] = freed;
}

size_t block_pool_put(block_pool *self, void *address) {
    size_t place = find_used(self, address);
    if (place == self->used_count || self->used[place].address != address)
        return 0;
    pool_block freed = self->used[place];
    self->used_count--;
    memmove(self->used + place, self->used + place + 1, (self->used_count - place) * sizeof freed);
    add_gap(self, freed);
    return freed.bytes;
}

bool block_pool_remove_idle_segment(block_pool *self, pool_block *out) {
    for (size_t i = 0; i < self->gap_count; i++) {
        if (self->gaps[i].bytes == self->gaps[i].segment_bytes) {
            *out = self->gaps[i];
            remove_gap(self, &self->gaps[i]);
            self->segment_count--;
            self->segment_bytes -= out->bytes;
            return true;
        }
    }
    return false;
}

void block_pool_put_all(block_pool *self) {
    while (self->used_count > 0)
        add_gap(self, self->used[--self->used_count]);
}

void block_pool_destroy(block_pool *self) {
    free(self->used);
    free(self->gaps);
    *self = (block_pool){0};
}
