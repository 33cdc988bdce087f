/* Chains the picks of each row of the table, and sums each chain. */
#include "ops/sparse_rows.h"

#include <string.h>

#include "common/reduce/reduce.h"
#include "ops/indices.h"

/* Picks count from 1, and 0 ends a chain. */
typedef struct chains {
    float *table;
    const float *rows;
    int64_t width;
    int64_t *first; /* for each row of the table */
    int64_t *next;  /* for each pick */
} chains;

static void add_chains(const void *arguments, piece part) {
    const chains *a = arguments;
    float *sum = part.scratch;
    for (int64_t row = part.begin; row < part.end; row++) {
        if (a->first[row] == 0)
            continue;
        memset(sum, 0, (size_t)a->width * sizeof *sum);
        for (int64_t pick = a->first[row]; pick > 0; pick = a->next[pick])
            reduce_add(HP_FLOAT32, sum, a->rows + (pick - 1) * a->width, (size_t)a->width);
        for (int64_t i = 0; i < a->width; i++)
            a->table[row * a->width + i] += sum[i];
    }
}

static void add_dense(hp_ctx *c, const tensor *table, const tensor *rows, const tensor *indices) {
    int64_t size = table->shape.sizes[0];
    int64_t picks = tensor_count(indices);
    int64_t *links = memory_array(c, (size_t)(size + picks + 1), sizeof *links);
    if (!links)
        return;
    chains a = {.table = tensor_host_data(c, table),
                .rows = tensor_host_data(c, rows),
                .width = tensor_count(table) / size,
                .first = links,
                .next = links + size};
    for (int64_t pick = picks; pick > 0; pick--) {
        int64_t row = ((const int64_t *)tensor_host_data(c, indices))[pick - 1];
        a.next[pick] = a.first[row];
        a.first[row] = pick;
    }
    pool_run(c, &(pool_work){.task = add_chains,
                             .arguments = &a,
                             .count = size,
                             .grain = POOL_GRAIN,
                             .scratch_bytes = (size_t)a.width * sizeof(float)});
    memory_free(c, links);
}

bool sparse_rows_add(hp_ctx *c, tensor *table, hp_tensor rows, hp_tensor indices) {
    tensor *given = tensor_of(c, rows);
    tensor *picks = tensor_of(c, indices);
    if (!given || !picks || given->layout || picks->layout || table->dtype != HP_FLOAT32 ||
        given->dtype != HP_FLOAT32 || tensor_device(given) != tensor_device(table))
        return false;
    if (tensor_device(table) == &meta_device || tensor_count(table) == 0)
        return true;
    given = tensor_dense(c, given, HP_FLOAT32);
    picks = tensor_dense(c, picks, HP_INT64);
    if (given && picks && indices_check_range(c, picks, table->shape.sizes[0], NULL, "index"))
        add_dense(c, table, given, picks);
    storage_note_change(table->storage);
    object_release(c, given);
    object_release(c, picks);
    return true;
}
