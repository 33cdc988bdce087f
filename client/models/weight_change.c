/* Computes what a stored adapter makes of a weight, a run of elements at a time. */
#include "models/weight_change.h"

#include <string.h>

#include "models/stored_matrix.h"
#include "nn/layer.h"

enum { ADDED_AT_ONCE = 256 };

static void read_factors(hp_ctx *c, const safetensors *file, const adapter_factors *factors,
                         bool is_transposed, weight_change *out) {
    out->rank = factors->settings.rank;
    out->scale = (float)lora_scale(&factors->settings);
    out->left =
        stored_matrix_read(c, file, is_transposed ? &factors->down : &factors->up, is_transposed);
    out->right =
        stored_matrix_read(c, file, is_transposed ? &factors->up : &factors->down, is_transposed);
}

bool weight_change_find(hp_ctx *c, adapter *stored, const hp_module *owner, bool reads,
                        weight_change *out) {
    *out = (weight_change){0};
    adapter_factors factors;
    adapter_rows rows = {0};
    if (!adapter_find_factors(c, stored, owner, &factors) ||
        !adapter_find_rows(c, stored, owner, &rows) || !reads) {
        memory_free(c, rows.ids.items);
        return ctx_ok(c);
    }
    out->columns = module_find_own(owner, ROLE_PARAMETER, "weight")->value->shape.sizes[1];
    out->replaced = rows.ids;
    if (rows.ids.count > 0)
        out->replacements = stored_matrix_read(c, &stored->weights, &rows.values, false);
    if (factors.settings.rank > 0)
        read_factors(c, &stored->weights, &factors, layer_of(owner)->transposed, out);
    return ctx_ok(c);
}

void weight_change_free(hp_ctx *c, weight_change *self) {
    memory_free(c, self->replaced.items);
    memory_free(c, self->replacements);
    memory_free(c, self->left);
    memory_free(c, self->right);
}

static void replace_rows(const weight_change *self, float *values, int64_t first, int64_t count) {
    for (size_t i = 0; i < self->replaced.count; i++) {
        int64_t row_start = self->replaced.items[i] * self->columns;
        int64_t start = max_i64(first, row_start);
        int64_t end = min_i64(first + count, row_start + self->columns);
        const float *row = self->replacements + (int64_t)i * self->columns;
        if (start < end)
            memcpy(values + (start - first), row + (start - row_start),
                   (size_t)(end - start) * sizeof *values);
    }
}

static void add_product(const weight_change *self, float *values, int64_t first, int64_t count) {
    for (int64_t done = 0, length; done < count; done += length) {
        int64_t row = (first + done) / self->columns;
        int64_t column = (first + done) % self->columns;
        length = min_i64(min_i64(count - done, self->columns - column), ADDED_AT_ONCE);
        float sums[ADDED_AT_ONCE] = {0};
        for (int64_t k = 0; k < self->rank; k++) {
            float left = self->left[row * self->rank + k];
            const float *right = self->right + k * self->columns + column;
            for (int64_t i = 0; i < length; i++)
                sums[i] += left * right[i];
        }
        for (int64_t i = 0; i < length; i++)
            values[done + i] += self->scale * sums[i];
    }
}

void weight_change_apply(const weight_change *self, float *values, int64_t first, int64_t count) {
    replace_rows(self, values, first, count);
    if (self->rank > 0)
        add_product(self, values, first, count);
}
