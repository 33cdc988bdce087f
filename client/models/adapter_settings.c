/* Describes a model's adapters as PEFT's LoraConfig. */
#include "models/adapter_settings.h"

#include <stdlib.h>

#include "comm/job/job.h"
#include "common/files/json_plain.h"
#include "models/adapter.h"
#include "nn/layer.h"
#include "nn/token_rows.h"

/* What a walk over the model has found. The first adapted layer gives the usual rank and alpha. */
typedef struct adapted_layers {
    const layer *first;
    json_t *paths;
    json_t *other_ranks;  /* by path */
    json_t *other_alphas; /* by path */
    json_t *tokens;       /* lists of ids, by path */
    bool lacks_memory;
} adapted_layers;

static void note_factors(adapted_layers *self, const hp_module *linear) {
    const char *path = linear->path->text;
    const lora_settings *own = &layer_of(linear)->adapter;
    if (!self->first)
        self->first = layer_of(linear);
    int failures = json_array_append_new(self->paths, json_string(path));
    if (own->rank != self->first->adapter.rank)
        failures |= json_object_set_new(self->other_ranks, path, json_integer(own->rank));
    if (own->alpha != self->first->adapter.alpha)
        failures |= json_object_set_new(self->other_alphas, path, json_real(own->alpha));
    self->lacks_memory = self->lacks_memory || failures != 0;
}

/* PEFT ties a tied head's rows to those of the embedding by itself. */
static void note_tokens(adapted_layers *self, const hp_module *table) {
    const parameter *weight = module_find_own(table, ROLE_PARAMETER, "weight");
    if (weight->path != weight->value->parameter_path)
        return;
    const token_rows *trained = token_rows_of(table);
    json_t *ids = json_array();
    int failures = 0;
    for (int64_t i = 0; i < trained->count; i++)
        failures |= json_array_append_new(ids, json_integer(trained->ids[i]));
    failures |= json_object_set_new(self->tokens, table->path->text, ids);
    self->lacks_memory = self->lacks_memory || failures != 0;
}

static void walk(adapted_layers *self, const hp_module *m) {
    if (lora_adapts(m))
        note_factors(self, m);
    if (token_rows_of(m))
        note_tokens(self, m);
    for (size_t i = 0; i < m->child_count; i++)
        walk(self, m->children[i]);
}

/* NULL for a folder with an adapter, of which PEFT would take the weights without that merged in.
 */
static json_t *name_base(const char *source, const hp_model_save_options *options) {
    file_path real;
    if (path_exists(path_in(source, ADAPTER_SETTINGS_NAME).text))
        return NULL;
    if (options->base_name)
        return json_string(options->base_name);
    return json_string(realpath(source, real.text) ? real.text : source);
}

static json_t *unless_empty(json_t *by_path) {
    return json_object_size(by_path) > 0 ? by_path : NULL;
}

static json_t *pack(const adapted_layers *found, const char *source,
                    const hp_model_save_options *options) {
    const lora_settings *usual = &found->first->adapter;
    /* With a star, json_pack leaves out a key whose value is NULL, as older releases of PEFT refuse
     * keys that they do not know. */
    /* clang-format off */
    return json_pack("{ss ss so? ss* sI sf sf ss sb sO so* sO* sO* sO*}",
                     "peft_type", "LORA",
                     "task_type", "CAUSAL_LM",
                     "base_model_name_or_path", name_base(source, options),
                     "revision", options->base_revision,
                     "r", (json_int_t)usual->rank,
                     "lora_alpha", usual->alpha,
                     "lora_dropout", usual->dropout,
                     "bias", "none",
                     "fan_in_fan_out", found->first->transposed,
                     "target_modules", found->paths,
                     "use_rslora", usual->is_stabilized ? json_true() : NULL,
                     "rank_pattern", unless_empty(found->other_ranks),
                     "alpha_pattern", unless_empty(found->other_alphas),
                     "trainable_token_indices", unless_empty(found->tokens));
    /* clang-format on */
}

json_t *adapter_settings_describe(hp_ctx *c, hp_module *model, const char *source,
                                  const hp_model_save_options *options) {
    adapted_layers found = {.paths = json_array(),
                            .other_ranks = json_object(),
                            .other_alphas = json_object(),
                            .tokens = json_object()};
    walk(&found, model);
    json_t *settings = found.first && !found.lacks_memory ? pack(&found, source, options) : NULL;
    if (!found.first)
        ctx_set_error(c, HP_ERROR_STATE, "the model has no adapters; see hp_lora_apply");
    else if (!settings)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the adapter's settings");
    json_decref(found.paths);
    json_decref(found.other_ranks);
    json_decref(found.other_alphas);
    json_decref(found.tokens);
    return settings;
}

bool adapter_settings_write(hp_ctx *c, const json_t *settings, const char *folder) {
    char *text = json_plain_dumps(settings, JSON_INDENT(2));
    if (!text)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for the adapter's settings");
    output_file file;
    failure why;
    output_open_attempt(&file, path_in(folder, ADAPTER_SETTINGS_NAME).text, job_attempt(c));
    output_write(&file, text, strlen(text));
    free(text);
    return file_check(c, output_commit(&file, &why), &why);
}
