/* Evens out micro-batches by the longest-processing-time rule: from the longest sample down, each
 * goes to the part that is shortest so far. */
#include "data/balance.h"

#include <stdlib.h>

typedef struct part_load {
    int64_t length;
    int64_t part;
} part_load;

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int longest_first(const void *left, const void *right) {
    const balanced_sample *a = left;
    const balanced_sample *b = right;
    return a->length != b->length ? compare(b->length, a->length)
                                  : compare(a->position, b->position);
}

static int by_part(const void *left, const void *right) {
    const balanced_sample *a = left;
    const balanced_sample *b = right;
    return a->part != b->part ? compare(a->part, b->part) : compare(a->position, b->position);
}

static bool is_lighter(part_load a, part_load b) {
    return a.length != b.length ? a.length < b.length : a.part < b.part;
}

/* Restores a min-heap whose top has grown. */
static void sift_down(part_load *heap, int64_t count) {
    part_load sinking = heap[0];
    int64_t at = 0;
    for (int64_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && is_lighter(heap[child + 1], heap[child]);
        if (!is_lighter(heap[child], sinking))
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = sinking;
}

bool balance_samples(hp_ctx *c, balanced_sample *samples, int64_t count, int64_t parts) {
    part_load *heap = memory_array(c, (size_t)parts, sizeof *heap);
    if (!heap)
        return false;
    for (int64_t part = 0; part < parts; part++)
        heap[part].part = part;
    qsort(samples, (size_t)count, sizeof *samples, longest_first);
    for (int64_t i = 0; i < count; i++) {
        samples[i].part = heap[0].part;
        heap[0].length += samples[i].length;
        sift_down(heap, parts);
    }
    qsort(samples, (size_t)count, sizeof *samples, by_part);
    memory_free(c, heap);
    return true;
}

int64_t balance_find_part(const balanced_sample *samples, int64_t count, int64_t part) {
    int64_t low = 0;
    while (low < count) {
        int64_t middle = low + (count - low) / 2;
        if (samples[middle].part < part)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}
