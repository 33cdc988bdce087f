/* Reads a LoRA adapter as PEFT does, and matches its tensors with a model's layers. */
#include "models/adapter.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "models/stored_matrix.h"
#include "nn/layer.h"
#include "nn/token_rows.h"
#include "runtime/scoped_text.h"
#include "tokenizer/regex.h"

#define TOKENS_KEY "trainable_token_indices"

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8 };
static const double LARGEST = 1e30;

/* Any other init_lora_weights changes the model's own weights as the adapter is loaded. */
static bool check_initialization(const config *settings) {
    static const char *const HARMLESS[] = {"gaussian", "eva", "orthogonal"};
    const char *how = json_string_value(json_object_get(settings->root, "init_lora_weights"));
    for (size_t i = 0; how && i < COUNT_OF(HARMLESS); i++)
        if (strcmp(how, HARMLESS[i]) == 0)
            return true;
    return !how || config_refuse(settings, "an adapter with init_lora_weights", how);
}

static bool check_supported(const config *settings) {
    static const char *const REFUSED[] = {"alora_invocation_tokens",
                                          "arrow_config",
                                          "kasa_config",
                                          "layer_replication",
                                          "lora_bias",
                                          "megatron_config",
                                          "modules_to_save",
                                          "monteclora_config",
                                          "target_parameters",
                                          "use_bdlora",
                                          "use_dora",
                                          "use_qalora",
                                          "velora_config"};
    const char *type = config_text(settings, "peft_type", "null");
    if (strcmp(type, "LORA") != 0)
        return CTX_FAIL(settings->c, HP_ERROR_FILE, "%s: peft_type is \"%s\"; LORA is supported",
                        settings->path, type);
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++)
        if (config_is_set(settings, REFUSED[i]))
            return CTX_FAIL(settings->c, HP_ERROR_FILE,
                            "%s: %s is not supported; merge the adapter with PEFT's "
                            "merge_and_unload",
                            settings->path, REFUSED[i]);
    const char *bias = config_text(settings, "bias", "none");
    if (strcmp(bias, "none") != 0)
        return config_refuse(settings, "an adapter with bias", bias);
    const char *task = config_text(settings, "task_type", "CAUSAL_LM");
    if (strcmp(task, "CAUSAL_LM") != 0)
        return config_refuse(settings, "an adapter with task_type", task);
    return check_initialization(settings);
}

bool adapter_open(hp_ctx *c, adapter *self, const char *folder) {
    *self = (adapter){.path = path_in(folder, ADAPTER_SETTINGS_NAME), .used = json_object()};
    if (!config_open_if_there(c, &self->settings, self->path.text, CONFIG_SETTINGS_LIMIT) ||
        !adapter_is_there(self) || !check_supported(&self->settings))
        return ctx_ok(c);
    file_path weights = path_in(folder, ADAPTER_WEIGHTS_NAME);
    if (!path_exists(weights.text))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s has " ADAPTER_SETTINGS_NAME " but no " ADAPTER_WEIGHTS_NAME
                        "; fetch that, or write it with PEFT's save_pretrained",
                        folder);
    failure why;
    return file_check(c, safetensors_open(&self->weights, weights.text, &why), &why);
}

void adapter_close(adapter *self) {
    config_close(&self->settings);
    safetensors_close(&self->weights);
    json_decref(self->used);
}

/* The settings of a layer for which the adapter makes no exception. */
static lora_settings usual_settings(const config *settings) {
    return (lora_settings){
        .rank = config_integer(settings, "r", DEFAULT_RANK, 1, INT32_MAX),
        .alpha = config_number(settings, "lora_alpha", DEFAULT_ALPHA, -LARGEST, LARGEST),
        .dropout = config_number(settings, "lora_dropout", 0, 0, 1),
        .is_stabilized = config_switch(settings, "use_rslora", false)};
}

hp_adapter_info adapter_describe(const adapter *self) {
    const config *settings = &self->settings;
    lora_settings usual = usual_settings(settings);
    return (hp_adapter_info){
        .size = sizeof(hp_adapter_info),
        .rank = usual.rank,
        .alpha = usual.alpha,
        .dropout = usual.dropout,
        .base = scoped_text_copy(settings->c, config_text(settings, "base_model_name_or_path", "")),
        .revision = scoped_text_copy(settings->c, config_text(settings, "revision", ""))};
}

/* ---- A layer's factors ---- */

/* Whether `expression` matches all of `path`, or with `takes_ending` the part after any dot. */
static bool matches(const config *settings, const char *expression, bool takes_ending,
                    const char *path) {
    file_path whole = path_format("\\A%s(?:%s)\\z", takes_ending ? "(?:.*\\.)?" : "", expression);
    regex compiled;
    bool is_found =
        regex_compile(settings->c, &compiled, whole.text, REGEX_ONIGURUMA, settings->path) &&
        regex_find(settings->c, &compiled, path, strlen(path), 0, &(text_span){0});
    regex_destroy(&compiled);
    return is_found;
}

/* Whether the path is listed under `key`, which has one regular expression for whole paths, or a
 * list of their endings. */
static bool is_listed(const config *settings, const char *key, const char *path) {
    const json_t *listed = json_object_get(settings->root, key);
    const char *expression = json_string_value(listed);
    if (expression)
        return strcmp(expression, "all-linear") == 0 || matches(settings, expression, false, path);
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *ending = json_string_value(json_array_get(listed, i));
        if (ending && lora_name_matches(ending, path))
            return true;
    }
    return false;
}

static bool is_target(const config *settings, const char *path) {
    return (!config_has(settings, "target_modules") ||
            is_listed(settings, "target_modules", path)) &&
           !is_listed(settings, "exclude_modules", path);
}

/* The first of the exceptions under `key` that matches the path, or else `usual`. */
static double number_for(const config *settings, const char *key, const char *path, double usual) {
    config exceptions = config_section(settings, key);
    for (void *at = json_object_iter(exceptions.root); at;
         at = json_object_iter_next(exceptions.root, at))
        if (matches(settings, json_object_iter_key(at), true, path))
            return config_number(&exceptions, json_object_iter_key(at), usual, -LARGEST, LARGEST);
    return usual;
}

/* Finds the tensor `below` the layer at `path`, and notes that it is used. */
static bool find_tensor(adapter *self, const char *path, const char *below, stored_tensor *out) {
    file_path prefixed = path_format(ADAPTER_PREFIX "%s.%s", path, below);
    const char *name = prefixed.text;
    if (!json_object_get(self->weights.entries, name))
        name += strlen(ADAPTER_PREFIX);
    return safetensors_find(&self->weights, name, out) &&
           json_object_set_new(self->used, name, json_null()) == 0;
}

static const parameter *weight_of(const hp_module *m) {
    return module_find_own(m, ROLE_PARAMETER, "weight");
}

bool adapter_find_factors(hp_ctx *c, adapter *self, const hp_module *m, adapter_factors *out) {
    *out = (adapter_factors){0};
    const config *settings = &self->settings;
    const char *path = m->path->text;
    if (!adapter_is_there(self) || !layer_is_linear(m) ||
        weight_of(m)->path != weight_of(m)->value->parameter_path || !is_target(settings, path) ||
        !find_tensor(self, path, LORA_DOWN ".weight", &out->down))
        return ctx_ok(c);
    find_tensor(self, path, LORA_UP ".weight", &out->up);
    lora_settings own = usual_settings(settings);
    double rank = number_for(settings, "rank_pattern", path, (double)own.rank);
    own.rank = (int64_t)fmin(fmax(rank, 1), INT32_MAX);
    own.alpha = number_for(settings, "alpha_pattern", path, own.alpha);
    int64_t inputs = weight_of(m)->value->shape.sizes[!layer_of(m)->transposed];
    int64_t outputs = weight_of(m)->value->shape.sizes[layer_of(m)->transposed];
    if (!stored_matrix_is(&out->down, own.rank, inputs) ||
        !stored_matrix_is(&out->up, outputs, own.rank))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: %s needs a floating " LORA_DOWN " [%" PRId64 ", %" PRId64
                        "] and " LORA_UP " [%" PRId64 ", %" PRId64
                        "]; is it another model's adapter?",
                        self->weights.file.path, path, own.rank, inputs, outputs, own.rank);
    out->settings = own;
    return ctx_ok(c);
}

/* ---- A layer's token rows ---- */

/* The setting is one list, for the input embedding, or has lists under the endings of paths. */
static const json_t *listed_tokens(const config *settings, const char *path) {
    json_t *listed = json_object_get(settings->root, TOKENS_KEY);
    const char *ending;
    json_t *tokens;
    json_object_foreach (listed, ending, tokens)
        if (lora_name_matches(ending, path))
            return tokens;
    return json_is_array(listed) ? listed : NULL;
}

static bool read_tokens(const config *settings, const json_t *listed, int64_t vocabulary,
                        token_list *out) {
    hp_ctx *c = settings->c;
    bool *is_listed = memory_array(c, (size_t)vocabulary, sizeof *is_listed);
    for (size_t i = 0; i < json_array_size(listed) && ctx_ok(c); i++) {
        const json_t *item = json_array_get(listed, i);
        double id = json_is_number(item) ? json_number_value(item) : -1;
        if (id >= 0 && id < (double)vocabulary && id == floor(id) && !is_listed[(size_t)id])
            is_listed[(size_t)id] = token_list_add(c, out, &(int32_t){(int32_t)id}, 1);
        else
            ctx_set_error(c, HP_ERROR_FILE,
                          "%s: " TOKENS_KEY " must list each id once, from 0 to %" PRId64
                          "; if the embedding was resized, give the resized model as the base",
                          settings->path, vocabulary - 1);
    }
    memory_free(c, is_listed);
    return ctx_ok(c);
}

bool adapter_find_rows(hp_ctx *c, adapter *self, const hp_module *m, adapter_rows *out) {
    *out = (adapter_rows){0};
    if (!adapter_is_there(self) || (!layer_is_linear(m) && !layer_is_embedding(m)) ||
        layer_of(m)->transposed)
        return ctx_ok(c);
    const tensor *weight = weight_of(m)->value;
    const char *first_name = weight->parameter_path->text;
    file_path path = path_format("%.*s", (int)(strlen(first_name) - strlen(".weight")), first_name);
    const json_t *listed = listed_tokens(&self->settings, path.text);
    if (!listed || !find_tensor(self, path.text, TOKEN_ROWS_PATH, &out->values) ||
        !read_tokens(&self->settings, listed, weight->shape.sizes[0], &out->ids))
        return ctx_ok(c);
    self->found_rows = true;
    return stored_matrix_is(&out->values, (int64_t)out->ids.count, weight->shape.sizes[1]) ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s: %s needs a floating " TOKEN_ROWS_PARAMETER " [%zu, %" PRId64
                    "]; is it another model's adapter?",
                    self->weights.file.path, path.text, out->ids.count, weight->shape.sizes[1]);
}

/* ---- The whole model ---- */

bool adapter_check_all_used(hp_ctx *c, const adapter *self) {
    const char *name;
    json_t *entry;
    json_object_foreach (self->weights.entries, name, entry)
        if (!json_object_get(self->used, name))
            return CTX_FAIL(c, HP_ERROR_FILE,
                            "%s has %s, which is no LoRA factor of a targeted linear layer with a "
                            "weight of its own; merge the adapter with PEFT's merge_and_unload",
                            self->weights.file.path, name);
    if (adapter_is_there(self) && config_is_set(&self->settings, TOKENS_KEY) && !self->found_rows)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s has " TOKENS_KEY ", but %s has no " TOKEN_ROWS_PARAMETER,
                        self->path.text, self->weights.file.path);
    return ctx_ok(c);
}

static void attach_below(hp_ctx *c, adapter *self, hp_module *model, hp_module *m,
                         const double *dropout) {
    for (size_t i = 0; i < m->child_count && ctx_ok(c); i++)
        attach_below(c, self, model, m->children[i], dropout);
    adapter_factors factors;
    if (adapter_find_factors(c, self, m, &factors) && factors.settings.rank > 0) {
        factors.settings.dropout = dropout ? *dropout : factors.settings.dropout;
        lora_attach(c, m, &factors.settings);
    }
    adapter_rows rows;
    if (adapter_find_rows(c, self, m, &rows) && rows.ids.count > 0)
        token_rows_add(c, model, m, rows.ids.items, (int64_t)rows.ids.count);
    memory_free(c, rows.ids.items);
}

bool adapter_attach(hp_ctx *c, adapter *self, hp_module *model, const double *dropout) {
    attach_below(c, self, model, model, dropout);
    lora_freeze_base(c, model);
    return ctx_ok(c);
}
