/* Trains a few tokens' rows of a frozen embedding or head, as PEFT's trainable tokens do. */
#include "nn/token_rows.h"

#include <inttypes.h>

#include "hp/dtensor.h"
#include "hp/meta.h"
#include "hp/ops.h"
#include "nn/layer.h"

hp_module *token_rows_module(const hp_module *table) {
    hp_module *last = table->child_count > 0 ? table->children[table->child_count - 1] : NULL;
    return last && module_find_own(last, ROLE_PARAMETER, TOKEN_ROWS_PARAMETER) ? last : NULL;
}

const token_rows *token_rows_of(const hp_module *table) {
    return hp_module_settings(token_rows_module(table));
}

static const parameter *weight_of(const hp_module *table) {
    return module_find_own(table, ROLE_PARAMETER, "weight");
}

static int64_t vocabulary_of(const hp_module *table) {
    return weight_of(table)->value->shape.sizes[0];
}

static hp_tensor ids_tensor(hp_ctx *c, const token_rows *trained) {
    return hp_tensor_from(c, trained->ids, HP_INT64, HP_INTS(trained->count));
}

/* ---- In a forward ---- */

bool token_rows_get(hp_ctx *c, hp_module *table, hp_tensor *rows, hp_tensor *ids) {
    const token_rows *trained = token_rows_of(table);
    *rows = trained ? hp_parameter(c, table, TOKEN_ROWS_PATH) : NULL;
    *ids = trained ? hp_dtensor_replicate_like(c, ids_tensor(c, trained), *rows) : NULL;
    return trained != NULL;
}

hp_tensor token_rows_replace(hp_ctx *c, const hp_module *table, hp_tensor rows, hp_tensor tokens,
                             hp_tensor embedded) {
    const token_rows *trained = token_rows_of(table);
    /* For each token of the vocabulary, its place in `rows` counted from 1, or 0. */
    hp_tensor places = hp_full(c, 0, HP_INT64, HP_INTS(vocabulary_of(table)));
    places =
        hp_scatter_add(c, places, 0, ids_tensor(c, trained), hp_arange(c, 1, trained->count + 1));
    places =
        hp_embedding(c, tokens, hp_dtensor_replicate_like(c, hp_unsqueeze(c, places, 1), tokens));
    hp_tensor is_trained = hp_cast(c, places, HP_BOOL);
    places = hp_sub(c, places, hp_cast(c, is_trained, HP_INT64));
    return hp_where(c, is_trained, hp_embedding(c, hp_select(c, places, -1, 0), rows), embedded);
}

hp_tensor token_rows_correct_logits(hp_ctx *c, hp_module *head, hp_tensor weight, hp_tensor x,
                                    hp_tensor logits) {
    hp_tensor rows;
    hp_tensor ids;
    if (!token_rows_get(c, head, &rows, &ids))
        return logits;
    hp_tensor changes = hp_linear(c, x, hp_sub(c, rows, hp_embedding(c, ids, weight)), NULL);
    const tensor *made = tensor_of(c, changes);
    if (!made)
        return POISON;
    return hp_scatter_add(c, logits, -1, hp_expand(c, ids, made->shape.sizes, made->shape.rank),
                          changes);
}

/* ---- Adding ---- */

static size_t bytes_for(int64_t count) {
    return sizeof(token_rows) + (size_t)count * sizeof(int64_t);
}

/* The tokens that train already, and then the others of `ids`, for memory_free; NULL after an
 * error. */
static token_rows *join(hp_ctx *c, const hp_module *table, const int32_t *ids, int64_t count) {
    const token_rows *old = token_rows_of(table);
    int64_t kept = old ? old->count : 0;
    int64_t vocabulary = vocabulary_of(table);
    token_rows *all = memory_array(c, 1, bytes_for(kept + count));
    bool *is_listed = memory_array(c, (size_t)vocabulary, sizeof *is_listed);
    for (int64_t i = 0; all && is_listed && i < kept + count; i++) {
        int64_t id = i < kept ? old->ids[i] : ids[i - kept];
        if (id < 0 || id >= vocabulary) {
            ctx_set_error(c, HP_ERROR_ARGUMENT,
                          "the token %" PRId64 " cannot train, as %s has %" PRId64 " rows", id,
                          table->path->text, vocabulary);
        } else if (!is_listed[id]) {
            is_listed[id] = true;
            all->ids[all->count++] = id;
        }
    }
    memory_free(c, is_listed);
    if (ctx_ok(c))
        return all;
    memory_free(c, all);
    return NULL;
}

/* Gives the rows to each layer at or below `m` that has `weight`. The first one's parameter becomes
 * `init->tied`, for the others. */
static void attach(hp_ctx *c, hp_module *m, const tensor *weight, const token_rows *trained,
                   hp_init *init) {
    if ((!layer_is_embedding(m) && !layer_is_linear(m)) || weight_of(m)->value != weight) {
        for (size_t i = 0; i < m->child_count; i++)
            attach(c, m->children[i], weight, trained, init);
        return;
    }
    if (token_rows_module(m))
        object_release(c, m->children[--m->child_count]);
    hp_module_options options = {
        .size = sizeof options, .settings = trained, .settings_size = bytes_for(trained->count)};
    hp_module *holder;
    hp_module_create(c, m, TOKEN_ROWS_MODULE, NULL, &options, &holder);
    hp_module_add_parameter(c, holder, TOKEN_ROWS_PARAMETER,
                            HP_INTS(trained->count, weight->shape.sizes[1]), init);
    *init = (hp_init){.size = sizeof *init, .tied = hp_parameter(c, m, TOKEN_ROWS_PATH)};
}

void token_rows_add(hp_ctx *c, hp_module *model, hp_module *table, const int32_t *ids,
                    int64_t count) {
    token_rows *trained = join(c, table, ids, count);
    if (!trained)
        return;
    const parameter *weight = weight_of(table);
    hp_init init = {.size = sizeof init,
                    .kind = weight->init.kind,
                    .center = weight->init.center,
                    .spread = weight->init.spread,
                    .dtype = dtype_widened(weight->value->dtype)};
    scope opened = scope_open(c);
    hp_init_on_device_begin(c, tensor_device(weight->value)->name, false);
    attach(c, model, weight->value, trained, &init);
    hp_init_on_device_end(c);
    const device *outer = tensor_follow(c, weight->value);
    if (ctx_ok(c) && !tensor_is_meta(weight->value))
        hp_tensor_copy(c, init.tied,
                       hp_embedding(c, ids_tensor(c, trained), hp_parameter(c, table, "weight")));
    c->mode.default_device = outer;
    scope_close(c, opened);
    memory_free(c, trained);
}

hp_module *token_rows_find_embedding(hp_module *model) {
    if (layer_is_embedding(model))
        return model;
    hp_module *found = NULL;
    for (size_t i = 0; !found && i < model->child_count; i++)
        found = token_rows_find_embedding(model->children[i]);
    return found;
}

static hp_module *find_last_linear(hp_module *m) {
    hp_module *found = layer_is_linear(m) ? m : NULL;
    for (size_t i = m->child_count; !found && i-- > 0;)
        found = find_last_linear(m->children[i]);
    return found;
}

hp_module *token_rows_find_head(hp_module *model) {
    const hp_module *embedding = token_rows_find_embedding(model);
    hp_module *last = find_last_linear(model);
    bool is_head = embedding && last && !layer_of(last)->transposed &&
                   vocabulary_of(last) == vocabulary_of(embedding);
    return is_head ? last : NULL;
}
