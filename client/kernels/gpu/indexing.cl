/* Reads and adds by index. Kernels that only move elements see them as words of 32 bits. Those that
 * add give each sum to one thread, which takes its terms in the order of the indices. */
#include "kernels/gpu/widen.cl"

enum { THREADS = 256 };

DEVICE int64_t item_of_thread(void) {
    return (int64_t)block_x() * THREADS + thread_index();
}

KERNEL(THREADS) arange(BUFFER(out), int64_t start, int64_t count) {
    BIND(int64_t, out);
    int64_t i = item_of_thread();
    if (i < count)
        out[i] = start + i;
}

/* An item is a word of `picked`, whose elements have `words` each. */
KERNEL(THREADS)
gather(BUFFER(picked), READ_ONLY(whole), READ_ONLY(indices), int64_t items, int64_t size,
       int64_t count, int64_t inner, int words) {
    BIND(uint32_t, picked);
    BIND(const uint32_t, whole);
    BIND(const int64_t, indices);
    int64_t i = item_of_thread();
    if (i >= items)
        return;
    int64_t pick = i / words;
    int64_t at = (pick / (count * inner) * size + indices[pick]) * inner + pick % inner;
    picked[i] = whole[at * words + i % words];
}

/* An item is a line of `whole` along its middle dimension. */
KERNEL(THREADS)
scatter_add(BUFFER(whole), READ_ONLY(picked), READ_ONLY(indices), int64_t items, int64_t size,
            int64_t count, int64_t inner, int is_floating) {
    BIND(char, whole);
    BIND(const char, picked);
    BIND(const int64_t, indices);
    int64_t line = item_of_thread();
    if (line >= items)
        return;
    int64_t first = line / inner * size * inner + line % inner;
    int64_t pick = line / inner * count * inner + line % inner;
    for (int64_t done = 0; done < count; done++, pick += inner) {
        int64_t at = first + indices[pick] * inner;
        if (is_floating)
            ((GLOBAL float *)whole)[at] += ((GLOBAL const float *)picked)[pick];
        else
            ((GLOBAL uint64_t *)whole)[at] += ((GLOBAL const uint64_t *)picked)[pick];
    }
}

/* An item is a word of `picked`. A slice has `width` of them, and those of `whole` lie `stride`
 * apart. */
KERNEL(THREADS)
index_select(BUFFER(picked), READ_ONLY(whole), READ_ONLY(indices), int64_t items, int64_t first,
             int64_t size, int64_t count, int64_t width, int64_t stride, int format) {
    BIND(uint32_t, picked);
    BIND(const char, whole);
    BIND(const int64_t, indices);
    int64_t i = item_of_thread();
    if (i >= items)
        return;
    int64_t pick = i / width;
    int64_t own = indices[pick % count] - first;
    if (own < 0 || own >= size) {
        picked[i] = 0;
        return;
    }
    int64_t at = (pick / count * size + own) * stride + i % width;
    picked[i] = format == GEMM_NATIVE ? ((GLOBAL const uint32_t *)whole)[at]
                                      : float_to_bits(widen_element(whole, format, at));
}

/* Adds to each slice of `whole` that the indices name the sum of its slices of `picked`. `lists` is
 * a pick_groups, and an item is an element of [outer, groups, inner]. */
KERNEL(THREADS)
index_add(BUFFER(whole), READ_ONLY(picked), READ_ONLY(lists), int64_t items, int64_t groups,
          int64_t size, int64_t count, int64_t inner) {
    BIND(float, whole);
    BIND(const float, picked);
    BIND(const int64_t, lists);
    GLOBAL const int64_t *slices = lists;
    GLOBAL const int64_t *starts = slices + groups;
    GLOBAL const int64_t *picks = starts + groups + 1;
    int64_t i = item_of_thread();
    if (i >= items)
        return;
    int64_t column = i % inner;
    int64_t group = i / inner % groups;
    int64_t outer = i / inner / groups;
    float sum = 0;
    for (int64_t at = starts[group], end = starts[group + 1]; at < end; at++)
        sum += picked[(outer * count + picks[at]) * inner + column];
    whole[(outer * size + slices[group]) * inner + column] += sum;
}
