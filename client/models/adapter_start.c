/* Gives a model's adapters and token rows their starting values. They come from files, not from the
 * model's weights, so that a worker needs no part that another holds. */
#include "models/adapter_start.h"

#include <inttypes.h>

#include "kernels/convert.h"
#include "models/stored_matrix.h"
#include "models/weight_change.h"
#include "nn/init.h"
#include "nn/layer.h"
#include "nn/token_rows.h"
#include "tensor/transfer.h"

typedef struct adapter_start {
    hp_ctx *c;
    const weight_files *weights;
    adapter *stored;
    bool keeps;
} adapter_start;

typedef struct tile_fill {
    strided_span from;
    strided_span to;
} tile_fill;

static bool copy_run(void *user, int64_t whole_first, int64_t own_first, int64_t count) {
    const tile_fill *self = user;
    convert_span(strided_span_skip(self->to, own_first), strided_span_skip(self->from, whole_first),
                 count);
    return true;
}

/* Gives `target` this worker's tile of `values`, which are all of it, and frees those. */
static void fill(hp_ctx *c, const tensor *target, float *values) {
    if (ctx_ok(c) && tensor_check_has_data(c, target)) {
        tile whole = tile_whole(target->shape.sizes, target->shape.rank);
        tile own = tensor_tile(target);
        host_staging staged = host_staging_begin(c, target, HOST_WRITE);
        tile_fill copy = {.from = strided_span_dense(values, HP_FLOAT32),
                          .to = strided_span_dense(staged.data, target->dtype)};
        if (ctx_ok(c))
            tile_visit_overlap(&whole, &own, copy_run, &copy);
        if (host_staging_end(c, &staged))
            storage_note_change(target->storage);
    }
    memory_free(c, values);
}

/* `stored` is NULL for a factor that is drawn. */
static void start_factor(const adapter_start *self, hp_module *linear, const char *name,
                         const stored_tensor *stored) {
    hp_module *factor = module_find(linear, name, strlen(name));
    const parameter *entry = module_find_own(factor, ROLE_PARAMETER, "weight");
    if (entry->value->is_on_other_stage)
        return;
    if (stored)
        fill(self->c, entry->value,
             stored_matrix_read(self->c, &self->stored->weights, stored, false));
    else
        init_again(self->c, factor, entry);
}

static void start_factors(const adapter_start *self, hp_module *m) {
    adapter_factors found = {0};
    if (self->keeps && !adapter_find_factors(self->c, self->stored, m, &found))
        return;
    bool is_stored = found.settings.rank > 0;
    if (is_stored && found.settings.rank != layer_of(m)->adapter.rank) {
        ctx_set_error(self->c, HP_ERROR_STATE,
                      "%s has no adapter of rank %" PRId64 "; create the model with the options "
                      "that load it",
                      m->path->text, found.settings.rank);
    } else if (lora_adapts(m)) {
        start_factor(self, m, LORA_DOWN, is_stored ? &found.down : NULL);
        start_factor(self, m, LORA_UP, is_stored ? &found.up : NULL);
    }
}

/* Of a tied weight that is stored under one name, only that layer's turn fills the rows. */
static void start_rows(const adapter_start *self, const hp_module *table) {
    hp_ctx *c = self->c;
    const token_rows *trained = token_rows_of(table);
    const tensor *target =
        module_find_own(token_rows_module(table), ROLE_PARAMETER, TOKEN_ROWS_PARAMETER)->value;
    const char *name = module_find_own(table, ROLE_PARAMETER, "weight")->path->text;
    stored_tensor weight;
    const safetensors *file = stored_matrix_find(self->weights, &name, &weight);
    if (!file || target->is_on_other_stage)
        return;
    weight_change change;
    weight_change_find(c, self->stored, table, true, &change);
    if (self->keeps)
        change.rank = 0; /* the model's own adapter adds that */
    int64_t width = weight.info.sizes[1];
    float *rows = memory_array(c, (size_t)(trained->count * width), sizeof *rows);
    for (int64_t i = 0; i < trained->count && ctx_ok(c); i++)
        if (stored_matrix_read_row(c, file, &weight, trained->ids[i], rows + i * width))
            weight_change_apply(&change, rows + i * width, trained->ids[i] * width, width);
    weight_change_free(c, &change);
    fill(c, target, rows);
}

static void start_below(const adapter_start *self, hp_module *m) {
    start_factors(self, m);
    if (token_rows_of(m))
        start_rows(self, m);
    for (size_t i = 0; i < m->child_count && ctx_ok(self->c); i++)
        start_below(self, m->children[i]);
}

bool adapter_start_all(hp_ctx *c, const weight_files *weights, adapter *stored, bool keeps,
                       hp_module *model) {
    start_below(&(adapter_start){.c = c, .weights = weights, .stored = stored, .keeps = keeps},
                model);
    return ctx_ok(c);
}
