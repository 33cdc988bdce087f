/* Launches the kernels that read and add by index on a GPU. */
#include "kernels/math/indexing.h"

#include "common/dtype.h"
#include "device/launch.h"
#include "kernels/math/row_format.h"
#include "runtime/memory.h"

enum { THREADS = 256 };

/* Gives a thread to each of `items`. */
static bool launch(hp_ctx *c, const char *name, int64_t items, const gpu_argument *arguments,
                   int count) {
    return gpu_launch(c, &(gpu_kernel){.source = "kernels/gpu/indexing.cl", .name = name},
                      gpu_grid_for(items, THREADS), THREADS, arguments, count);
}

static int32_t words_in(hp_dtype dtype) {
    return (int32_t)(dtype_size(dtype) / sizeof(uint32_t));
}

void gpu_arange(hp_ctx *c, int64_t *out, int64_t start, int64_t stop) {
    launch(c, "arange", stop - start,
           GPU_ARGUMENTS(gpu_buffer(out), gpu_i64(start), gpu_i64(stop - start)));
}

void gpu_gather(hp_ctx *c, const gather_arguments *a) {
    int64_t items = a->outer * a->count * a->inner * words_in(a->dtype);
    launch(c, "gather", items,
           GPU_ARGUMENTS(gpu_buffer(a->picked), gpu_buffer(a->whole), gpu_buffer(a->indices),
                         gpu_i64(items), gpu_i64(a->size), gpu_i64(a->count), gpu_i64(a->inner),
                         gpu_i32(words_in(a->dtype))));
}

void gpu_scatter_add(hp_ctx *c, const gather_arguments *a) {
    int64_t lines = a->outer * a->inner;
    gpu_zero(c, gpu_current(c), a->whole, (size_t)(lines * a->size) * dtype_size(a->dtype));
    launch(c, "scatter_add", lines,
           GPU_ARGUMENTS(gpu_buffer(a->whole), gpu_buffer(a->picked), gpu_buffer(a->indices),
                         gpu_i64(lines), gpu_i64(a->size), gpu_i64(a->count), gpu_i64(a->inner),
                         gpu_i32(a->dtype == HP_FLOAT32)));
}

void gpu_index_select(hp_ctx *c, const index_select_arguments *a) {
    int64_t width = a->inner * words_in(a->dtype);
    int64_t items = a->outer * a->count * width;
    launch(c, "index_select", items,
           GPU_ARGUMENTS(gpu_buffer(a->picked), gpu_buffer(a->whole), gpu_buffer(a->indices),
                         gpu_i64(items), gpu_i64(a->first), gpu_i64(a->size), gpu_i64(a->count),
                         gpu_i64(width), gpu_i64(row_format_stride(a->format, width)),
                         gpu_i32(a->format)));
}

/* ---- Adding by index ---- */

/* The picks, grouped by the slice that they name. The host sorts them, while the GPU is busy with
 * earlier work, so that no two threads add to one place. `lists` holds three arrays in a row:
 *
 *     slices [groups]      the slice of each group
 *     starts [groups + 1]  where each group begins in `picks`
 *     picks  [at most a->count], ascending within a group */
typedef struct pick_groups {
    int64_t groups;
    int64_t *lists; /* NULL after an error, and else for memory_free */
    size_t bytes;
} pick_groups;

/* The slice of `whole` that a pick names, or -1 if it lies in another worker's shard. */
static int64_t slice_of_pick(const index_select_arguments *a, int64_t pick) {
    int64_t own = a->host_indices[pick] - a->first;
    return own >= 0 && own < a->size ? own : -1;
}

/* The rest of a counting sort. `cursors` comes with each slice's number of picks. */
static void fill_lists(const index_select_arguments *a, pick_groups *out, int64_t *cursors) {
    int64_t *slices = out->lists;
    int64_t *starts = slices + out->groups;
    int64_t *picks = starts + out->groups + 1;
    for (int64_t slice = 0, group = 0; group < out->groups; slice++) {
        if (cursors[slice] == 0)
            continue;
        slices[group] = slice;
        starts[group + 1] = starts[group] + cursors[slice];
        cursors[slice] = starts[group++];
    }
    for (int64_t pick = 0; pick < a->count; pick++)
        if (slice_of_pick(a, pick) >= 0)
            picks[cursors[slice_of_pick(a, pick)]++] = pick;
}

static pick_groups group_picks(hp_ctx *c, const index_select_arguments *a) {
    pick_groups grouped = {0};
    int64_t *counts = memory_array(c, (size_t)a->size, sizeof *counts);
    if (!counts)
        return grouped;
    for (int64_t pick = 0; pick < a->count; pick++)
        if (slice_of_pick(a, pick) >= 0 && counts[slice_of_pick(a, pick)]++ == 0)
            grouped.groups++;
    size_t length = (size_t)(2 * grouped.groups + 1 + a->count);
    grouped.bytes = length * sizeof *grouped.lists;
    grouped.lists = memory_array(c, length, sizeof *grouped.lists);
    if (grouped.lists)
        fill_lists(a, &grouped, counts);
    memory_free(c, counts);
    return grouped;
}

bool gpu_index_accumulate(hp_ctx *c, const index_select_arguments *a) {
    pick_groups grouped = group_picks(c, a);
    void *lists = grouped.lists ? gpu_scratch(c, grouped.bytes) : NULL;
    if (lists)
        gpu_upload(c, gpu_current(c), lists, grouped.lists, grouped.bytes);
    int64_t items = a->outer * grouped.groups * a->inner;
    bool is_queued =
        launch(c, "index_add", items,
               GPU_ARGUMENTS(gpu_buffer(a->whole), gpu_buffer(a->picked), gpu_buffer(lists),
                             gpu_i64(items), gpu_i64(grouped.groups), gpu_i64(a->size),
                             gpu_i64(a->count), gpu_i64(a->inner)));
    gpu_scratch_free(c, lists);
    memory_free(c, grouped.lists);
    return is_queued;
}
