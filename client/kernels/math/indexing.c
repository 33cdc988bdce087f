/* The loops that move elements by index. Those that add go in order, as an index may repeat. */
#include "kernels/math/indexing.h"

#include <string.h>

#include "common/reduce/reduce.h"
#include "device/gpu.h"
#include "kernels/convert.h"
#include "kernels/math/row_format.h"
#include "runtime/grain.h"
#include "runtime/memory.h"

void kernel_arange(hp_ctx *c, int64_t *out, int64_t start, int64_t stop) {
    if (gpu_current(c)) {
        gpu_arange(c, out, start, stop);
        return;
    }
    for (int64_t value = start; value < stop; value++)
        *out++ = value;
}

/* ---- gather and scatter ---- */

/* Defines a function that gathers elements of `type`, or scatters them if it `adds`. */
#define DEFINE_GATHER(name, type)                                                     \
    static inline void name(const gather_arguments a, bool adds) {                    \
        typedef type element;                                                         \
        element *whole = a.whole;                                                     \
        element *picked = a.picked;                                                   \
        int64_t picks = a.outer * a.count * a.inner;                                  \
        for (int64_t pick = 0, block = 0; pick < picks; block += a.size * a.inner) {  \
            for (int64_t end = pick + a.count * a.inner, i = 0; pick < end; pick++) { \
                int64_t at = block + a.indices[pick] * a.inner + i;                   \
                if (adds)                                                             \
                    whole[at] += picked[pick];                                        \
                else                                                                  \
                    picked[pick] = whole[at];                                         \
                i = i + 1 < a.inner ? i + 1 : 0;                                      \
            }                                                                         \
        }                                                                             \
    }

DEFINE_GATHER(move_float32, float)
DEFINE_GATHER(move_float64, double)
DEFINE_GATHER(move_complex64, complex64)
DEFINE_GATHER(move_int64, uint64_t)

static void gather_or_scatter(const gather_arguments *a, bool adds) {
    if (a->dtype == HP_FLOAT32)
        move_float32(*a, adds);
    else if (a->dtype == HP_FLOAT64)
        move_float64(*a, adds);
    else if (a->dtype == HP_COMPLEX64)
        move_complex64(*a, adds);
    else
        move_int64(*a, adds);
}

void kernel_gather(hp_ctx *c, const gather_arguments *a) {
    if (gpu_current(c))
        gpu_gather(c, a);
    else
        gather_or_scatter(a, false);
}

void kernel_scatter_add(hp_ctx *c, const gather_arguments *a) {
    if (gpu_current(c)) {
        gpu_scatter_add(c, a);
        return;
    }
    memset(a->whole, 0, (size_t)(a->outer * a->size * a->inner) * dtype_size(a->dtype));
    gather_or_scatter(a, true);
}

/* ---- index_select and index_add ---- */

static size_t slice_bytes(const index_select_arguments *a) {
    return (size_t)a->inner * dtype_size(a->dtype);
}

/* The slices of `picked` that have any elements. */
static int64_t count_picks(const index_select_arguments *a) {
    return a->inner > 0 ? a->outer * a->count : 0;
}

static char *slice_in_picked(const index_select_arguments *a, int64_t pick) {
    return (char *)a->picked + (size_t)pick * slice_bytes(a);
}

/* The slice that a pick's index names, or NULL if it lies in another worker's shard. */
static char *slice_in_whole(const index_select_arguments *a, int64_t pick) {
    int64_t own = a->indices[pick % a->count] - a->first;
    if (own < 0 || own >= a->size)
        return NULL;
    size_t bytes =
        a->format == GEMM_NATIVE ? slice_bytes(a) : (size_t)row_format_bytes(a->format, a->inner);
    return (char *)a->whole + (size_t)(pick / a->count * a->size + own) * bytes;
}

static void select_slices(const void *arguments, piece part) {
    const index_select_arguments *a = arguments;
    for (int64_t pick = part.begin; pick < part.end; pick++) {
        const char *source = slice_in_whole(a, pick);
        void *picked = slice_in_picked(a, pick);
        if (!source)
            memset(picked, 0, slice_bytes(a));
        else if (a->format == GEMM_NATIVE)
            memcpy(picked, source, slice_bytes(a));
        else
            kernel_widen_row(a->format, source, 0, a->inner, picked);
    }
}

void kernel_index_select(hp_ctx *c, const index_select_arguments *a) {
    if (gpu_current(c))
        gpu_index_select(c, a);
    else
        pool_for(c, select_slices, a, count_picks(a), grain_spread(count_picks(a), a->inner));
}

/* ---- Adding by index ---- */

/* For each of the slices that the indices name, a linked list of the picks that do, in order. So
 * threads can take different slices. Picks count from 1, and 0 ends a list. */
typedef struct pick_lists {
    const void *operands;
    int64_t *first; /* for each slice; NULL after an error, and else for memory_free */
    int64_t *next;  /* for each pick */
} pick_lists;

/* Lists the picks of the `size` slices from `first` on. */
static pick_lists list_picks(hp_ctx *c, const void *operands, const int64_t *indices, int64_t count,
                             int64_t first, int64_t size) {
    int64_t *links = memory_array(c, (size_t)(size + count + 1), sizeof *links);
    pick_lists lists = {.operands = operands, .first = links, .next = links ? links + size : NULL};
    for (int64_t pick = count; links && pick > 0; pick--) {
        int64_t own = indices[pick - 1] - first;
        if (own < 0 || own >= size)
            continue;
        lists.next[pick] = lists.first[own];
        lists.first[own] = pick;
    }
    return lists;
}

static void sum_slices(const void *arguments, piece part) {
    const pick_lists *lists = arguments;
    const index_select_arguments *a = lists->operands;
    hp_dtype real_dtype = a->dtype == HP_COMPLEX64 ? HP_FLOAT32 : a->dtype;
    for (int64_t slice = part.begin; slice < part.end; slice++) {
        char *sum = (char *)a->whole + (size_t)slice * slice_bytes(a);
        memset(sum, 0, slice_bytes(a));
        for (int64_t pick = lists->first[slice % a->size]; pick > 0; pick = lists->next[pick])
            reduce_add(real_dtype, sum, slice_in_picked(a, slice / a->size * a->count + pick - 1),
                       slice_bytes(a) / dtype_size(real_dtype));
    }
}

bool kernel_index_add(hp_ctx *c, const index_select_arguments *a) {
    int64_t slices = a->inner > 0 ? a->outer * a->size : 0;
    if (slices == 0)
        return true;
    if (gpu_current(c))
        return gpu_zero(c, gpu_current(c), a->whole, (size_t)slices * slice_bytes(a)) &&
               gpu_index_accumulate(c, a);
    pick_lists lists = list_picks(c, a, a->host_indices, a->count, a->first, a->size);
    if (!lists.first)
        return false;
    pool_for(c, sum_slices, &lists, slices, grain_spread(slices, a->inner));
    memory_free(c, lists.first);
    return true;
}

static void add_listed_rows(const void *arguments, piece part) {
    const pick_lists *lists = arguments;
    const embedding_grad_arguments *a = lists->operands;
    float *sum = part.scratch;
    for (int64_t row = part.begin; row < part.end; row++) {
        if (lists->first[row] == 0)
            continue;
        memset(sum, 0, (size_t)a->width * sizeof *sum);
        for (int64_t pick = lists->first[row]; pick > 0; pick = lists->next[pick])
            reduce_add(HP_FLOAT32, sum, a->rows + (pick - 1) * a->width, (size_t)a->width);
        for (int64_t i = 0; i < a->width; i++)
            a->table[row * a->width + i] += sum[i];
    }
}

bool kernel_embedding_grad_add(hp_ctx *c, const embedding_grad_arguments *a) {
    if (gpu_current(c))
        return gpu_index_accumulate(c, &(index_select_arguments){.dtype = HP_FLOAT32,
                                                                 .whole = a->table,
                                                                 .picked = (void *)a->rows,
                                                                 .host_indices = a->host_indices,
                                                                 .outer = 1,
                                                                 .size = a->table_rows,
                                                                 .count = a->count,
                                                                 .inner = a->width});
    pick_lists lists = list_picks(c, a, a->host_indices, a->count, 0, a->table_rows);
    bool is_done =
        lists.first && pool_run(c, &(pool_work){.task = add_listed_rows,
                                                .arguments = &lists,
                                                .count = a->table_rows,
                                                .grain = grain_spread(a->table_rows, a->width),
                                                .scratch_bytes = (size_t)a->width * sizeof(float)});
    memory_free(c, lists.first);
    return is_done;
}
