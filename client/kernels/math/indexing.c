/* The loops that move elements by index. Those that add go in order, as an index may repeat. */
#include "kernels/math/indexing.h"

#include <string.h>

#include "common/reduce/reduce.h"
#include "kernels/convert.h"
#include "runtime/memory.h"
#include "runtime/pool.h"

void kernel_arange(int64_t *out, int64_t start, int64_t stop) {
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

void kernel_gather(const gather_arguments *a) {
    gather_or_scatter(a, false);
}

void kernel_scatter_add(const gather_arguments *a) {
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
    return (char *)a->whole + (size_t)(pick / a->count * a->size + own) * slice_bytes(a);
}

static void select_slices(const void *arguments, piece part) {
    const index_select_arguments *a = arguments;
    for (int64_t pick = part.begin; pick < part.end; pick++) {
        const char *source = slice_in_whole(a, pick);
        if (source)
            memcpy(slice_in_picked(a, pick), source, slice_bytes(a));
        else
            memset(slice_in_picked(a, pick), 0, slice_bytes(a));
    }
}

void kernel_index_select(hp_ctx *c, const index_select_arguments *a) {
    pool_for(c, select_slices, a, count_picks(a), pool_grain_for(a->inner));
}

void kernel_index_add(const index_select_arguments *a) {
    memset(a->whole, 0, (size_t)(a->outer * a->size) * slice_bytes(a));
    hp_dtype real_dtype = a->dtype == HP_COMPLEX64 ? HP_FLOAT32 : a->dtype;
    for (int64_t pick = 0; pick < count_picks(a); pick++) {
        char *sum = slice_in_whole(a, pick);
        if (sum)
            reduce_add(real_dtype, sum, slice_in_picked(a, pick),
                       slice_bytes(a) / dtype_size(real_dtype));
    }
}

/* ---- An embedding's gradient ---- */

/* For each row of the table, a linked list of the picks that name it, in order. Picks count from
 * 1, and 0 ends a list. */
typedef struct pick_lists {
    embedding_grad_arguments operands;
    int64_t *first; /* for each row of the table */
    int64_t *next;  /* for each pick */
} pick_lists;

static void add_listed_rows(const void *arguments, piece part) {
    const pick_lists *lists = arguments;
    const embedding_grad_arguments *a = &lists->operands;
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
    int64_t *links = memory_array(c, (size_t)(a->table_rows + a->count + 1), sizeof *links);
    if (!links)
        return false;
    pick_lists lists = {.operands = *a, .first = links, .next = links + a->table_rows};
    for (int64_t pick = a->count; pick > 0; pick--) {
        int64_t row = a->indices[pick - 1];
        lists.next[pick] = lists.first[row];
        lists.first[row] = pick;
    }
    bool is_done = pool_run(c, &(pool_work){.task = add_listed_rows,
                                            .arguments = &lists,
                                            .count = a->table_rows,
                                            .grain = POOL_GRAIN,
                                            .scratch_bytes = (size_t)a->width * sizeof(float)});
    memory_free(c, links);
    return is_done;
}
