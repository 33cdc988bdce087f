/* Reads a LoRA adapter as PEFT does, and computes what it adds to each weight. */
#include "models/adapter.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "kernels/convert.h"
#include "nn/layer.h"
#include "nn/lora.h"
#include "tokenizer/regex.h"

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8, ADDED_AT_ONCE = 256 };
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
                                          "modules_to_save",
                                          "monteclora_config",
                                          "target_parameters",
                                          "trainable_token_indices",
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
        const char *at =
            ending && strlen(ending) <= strlen(path) ? path + strlen(path) - strlen(ending) : NULL;
        if (at && strcmp(at, ending) == 0 && (at == path || at[-1] == '.'))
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

static bool find_factor(adapter *self, const char *path, const char *factor, stored_tensor *out) {
    file_path prefixed = path_format(ADAPTER_PREFIX "%s.%s.weight", path, factor);
    const char *name = prefixed.text;
    if (!json_object_get(self->weights.entries, name))
        name += strlen(ADAPTER_PREFIX);
    return safetensors_find(&self->weights, name, out) &&
           json_object_set_new(self->used, name, json_null()) == 0;
}

static bool is_matrix(const stored_tensor *stored, int64_t rows, int64_t columns) {
    const tensor_info *info = &stored->info;
    return info->dtype != 0 && dtype_kind_of((hp_dtype)info->dtype) == KIND_FLOATING &&
           info->rank == 2 && info->sizes[0] == rows && info->sizes[1] == columns;
}

/* Reads a matrix as float32, for memory_free; NULL after an error. */
static float *read_matrix(hp_ctx *c, const adapter *self, const stored_tensor *stored,
                          bool transposes) {
    int64_t rows = stored->info.sizes[0];
    int64_t columns = stored->info.sizes[1];
    void *bytes = memory_allocate(c, (size_t)stored->bytes);
    float *values = memory_array(c, (size_t)stored->info.count, sizeof *values);
    failure why;
    if (ctx_ok(c))
        file_check(
            c, input_read(&self->weights.file, stored->offset, bytes, (size_t)stored->bytes, &why),
            &why);
    strided_span from = strided_span_dense(bytes, (hp_dtype)stored->info.dtype);
    for (int64_t row = 0; row < rows && ctx_ok(c); row++) {
        strided_span to = {.data = values + row * (transposes ? 1 : columns),
                           .stride = transposes ? rows : 1,
                           .dtype = HP_FLOAT32};
        convert_span(to, strided_span_skip(from, row * columns), columns);
    }
    memory_free(c, bytes);
    return values;
}

static float scale_for(const config *settings, const char *path, int64_t rank) {
    double usual = config_number(settings, "lora_alpha", DEFAULT_ALPHA, -LARGEST, LARGEST);
    double alpha = number_for(settings, "alpha_pattern", path, usual);
    bool is_stabilized = config_switch(settings, "use_rslora", false);
    return (float)(alpha / (is_stabilized ? sqrt((double)rank) : (double)rank));
}

bool adapter_find(hp_ctx *c, adapter *self, const hp_module *linear, bool reads,
                  low_rank_change *out) {
    *out = (low_rank_change){0};
    const config *settings = &self->settings;
    const char *path = linear->path->text;
    stored_tensor down = {0};
    stored_tensor up = {0};
    if (!adapter_is_there(self) || !is_target(settings, path) ||
        !find_factor(self, path, LORA_DOWN, &down))
        return ctx_ok(c);
    find_factor(self, path, LORA_UP, &up);
    bool is_transposed = layer_of(linear)->transposed;
    const int64_t *sizes = module_find_own(linear, ROLE_PARAMETER, "weight")->value->shape.sizes;
    double usual_rank = (double)config_integer(settings, "r", DEFAULT_RANK, 1, INT32_MAX);
    int64_t rank =
        (int64_t)fmin(fmax(number_for(settings, "rank_pattern", path, usual_rank), 1), INT32_MAX);
    if (!is_matrix(&down, rank, sizes[!is_transposed]) ||
        !is_matrix(&up, sizes[is_transposed], rank))
        return CTX_FAIL(
            c, HP_ERROR_FILE,
            "%s: %s needs a floating " LORA_DOWN " [%" PRId64 ", %" PRId64 "] and " LORA_UP
            " [%" PRId64 ", %" PRId64 "]; is it another model's adapter?",
            self->weights.file.path, path, rank, sizes[!is_transposed], sizes[is_transposed], rank);
    float scale = scale_for(settings, path, rank);
    if (!reads)
        return ctx_ok(c);
    *out = (low_rank_change){.rank = rank, .columns = sizes[1], .scale = scale};
    out->left = read_matrix(c, self, is_transposed ? &down : &up, is_transposed);
    out->right = read_matrix(c, self, is_transposed ? &up : &down, is_transposed);
    return ctx_ok(c);
}

void low_rank_change_free(hp_ctx *c, low_rank_change *self) {
    memory_free(c, self->left);
    memory_free(c, self->right);
}

void low_rank_change_add(const low_rank_change *self, float *values, int64_t first, int64_t count) {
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

bool adapter_check_all_used(hp_ctx *c, const adapter *self) {
    const char *name;
    json_t *entry;
    json_object_foreach (self->weights.entries, name, entry)
        if (!json_object_get(self->used, name))
            return CTX_FAIL(c, HP_ERROR_FILE,
                            "%s has %s, which is no LoRA factor of a targeted linear layer with a "
                            "weight of its own; merge the adapter with PEFT's merge_and_unload",
                            self->weights.file.path, name);
    return ctx_ok(c);
}
