/* Launches RoPE, and keeps its tables. */
#include "kernels/nn/rope.h"

#include <stdlib.h>
#include <string.h>

#include "common/arithmetic.h"
#include "device/launch.h"
#include "kernels/context.h"
#include "kernels/family.h"
#include "runtime/context.h"
#include "runtime/grain.h"

enum { ELEMENTS_PER_ANGLE = 16 }; /* its work, as so many elements of a simple loop */

/* Floats are compared by their bits, since the sign of a zero reaches the sines. */
static bool is_table_of(const rope_table *table, const rope_angles *angles) {
    const rope_angles *own = &table->of;
    return table->rows && own->length == angles->length && own->pairs == angles->pairs &&
           canonical_float_bits(own->factor) == canonical_float_bits(angles->factor) &&
           memcmp(own->positions, angles->positions, (size_t)own->length * sizeof(int64_t)) == 0 &&
           memcmp((const char *)own->frequencies, (const char *)angles->frequencies,
                  (size_t)own->pairs * sizeof(float)) == 0;
}

static bool compute_table(hp_ctx *c, rope_table *table, const rope_angles *angles) {
    size_t row_bytes = (size_t)(angles->length * 2 * angles->pairs) * sizeof(float);
    size_t position_bytes = (size_t)angles->length * sizeof(int64_t);
    size_t frequency_bytes = (size_t)angles->pairs * sizeof(float);
    free(table->rows);
    char *block = malloc(row_bytes + position_bytes + frequency_bytes + 1);
    *table = (rope_table){.of = *angles, .rows = (float *)block};
    if (!block)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for the cosines and sines of RoPE");
    table->of.positions = memcpy(block + row_bytes, angles->positions, position_bytes);
    table->of.frequencies =
        memcpy(block + row_bytes + position_bytes, angles->frequencies, frequency_bytes);
    pool_for(c, kernels_for(c, HP_FLOAT32)->rope_table, table, angles->length,
             grain_spread(angles->length, ELEMENTS_PER_ANGLE * angles->pairs));
    return true;
}

float *kernel_rope_table(hp_ctx *c, const rope_angles *angles) {
    if (gpu_current(c))
        return gpu_rope_table(c, angles);
    rope_table *tables = c->kernels->rope.tables;
    if (is_table_of(&tables[0], angles))
        return tables[0].rows;
    rope_table older = tables[1];
    tables[1] = tables[0];
    tables[0] = older;
    bool is_ready = is_table_of(&tables[0], angles) || compute_table(c, &tables[0], angles);
    return is_ready ? tables[0].rows : NULL;
}

void kernel_rope_table_release(hp_ctx *c, float *rows) {
    if (gpu_current(c))
        gpu_scratch_free(c, rows);
}

void rope_cache_destroy(rope_cache *self) {
    for (size_t i = 0; i < COUNT_OF(self->tables); i++)
        free(self->tables[i].rows);
}

void kernel_rope(hp_ctx *c, hp_dtype dtype, const rope_arguments *a) {
    int64_t rows = rope_row_count(a);
    if (gpu_current(c))
        gpu_rope(c, a);
    else
        pool_for(c, kernels_for(c, dtype)->rope, a, rows, grain_spread(rows, a->width));
}
