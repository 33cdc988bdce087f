/* Reduces arrays block by block, so that partial results stay in the cache. */
#include "common/reduce/reduce.h"

#include <string.h>

#include "common/dtype.h"
#include "common/float_mode.h"
#include "common/reduce/reduce_loops.h"
#include "common/reduce/tree.h"
#include "proto/hpd.pb-c.h"

enum { BLOCK_BYTES = 2048 };

void reduce_add(int dtype, void *sum, const void *term, size_t count) {
    float_mode before = float_mode_enter(FLOAT_MODE_IEEE);
    reduce_find_loop(dtype, HPD__OP__SUM)(sum, sum, term, count);
    float_mode_set(before);
}

int reducer_wide_dtype(reducer how) {
    if (how.dtype == HPD__DTYPE__BFLOAT16 || how.dtype == HPD__DTYPE__FLOAT16)
        return HPD__DTYPE__FLOAT32;
    bool is_short = how.dtype == HPD__DTYPE__INT32 || how.dtype == HPD__DTYPE__UINT8;
    return is_short && how.op == HPD__OP__MEAN ? HPD__DTYPE__INT64 : how.dtype;
}

bool reducer_is_valid(reducer how) {
    return reduce_find_loop(reducer_wide_dtype(how), how.op) != NULL;
}

typedef struct block_reduction {
    reducer how;
    int wide;
    reduce_loop *combine;
    const reduce_term *terms;
    int64_t term_count;
    bool narrows;
    bool divides;
} block_reduction;

static void reduce_block(const block_reduction *r, size_t first, size_t count, void *out) {
    _Alignas(64) char levels[TREE_MAX_HEIGHT + 2][BLOCK_BYTES];
    const void *stack[TREE_MAX_HEIGHT + 2] = {0};
    int depth = 0;
    for (const reduce_term *term = r->terms; term < r->terms + r->term_count; term++) {
        int dtype = term->is_wide ? r->wide : r->how.dtype;
        stack[depth] = (const char *)term->data + first * dtype_size(dtype);
        if (dtype != r->wide) {
            reduce_widen(dtype, levels[depth], stack[depth], count);
            stack[depth] = levels[depth];
        }
        bool is_last = term + 1 == r->terms + r->term_count;
        for (int left = term->additions; left > 0 && depth > 0; left--, depth--) {
            void *combined = is_last && left == 1 && !r->narrows ? out : levels[depth - 1];
            r->combine(combined, stack[depth - 1], stack[depth], count);
            stack[depth - 1] = combined;
        }
        depth++;
    }
    void *result = r->narrows ? levels[0] : out;
    if (stack[0] && stack[0] != result)
        memmove(result, stack[0], count * dtype_size(r->wide));
    if (r->divides)
        reduce_divide(r->wide, result, r->how.terms, count);
    if (r->narrows)
        reduce_narrow(r->how.dtype, out, result, count);
}

void reduce_terms(reducer how, const reduce_term *terms, int64_t term_count, bool is_whole,
                  void *out, size_t count) {
    int wide = reducer_wide_dtype(how);
    block_reduction r = {.how = how,
                         .wide = wide,
                         .combine = reduce_find_loop(wide, how.op),
                         .terms = terms,
                         .term_count = term_count,
                         .narrows = is_whole && wide != how.dtype,
                         .divides = is_whole && how.op == HPD__OP__MEAN};
    bool needs_levels = term_count > 2 || wide != how.dtype || r.divides;
    size_t block = needs_levels ? BLOCK_BYTES / dtype_size(wide) : count;
    size_t out_size = dtype_size(is_whole ? how.dtype : wide);
    float_mode before = float_mode_enter(FLOAT_MODE_IEEE);
    for (size_t first = 0; first < count; first += block)
        reduce_block(&r, first, count - first < block ? count - first : block,
                     (char *)out + first * out_size);
    float_mode_set(before);
}
