/* LoRA: adds low-rank adapters to linear layers, and freezes the rest of the model. */
#include "hp/lora.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "hp/meta.h"
#include "nn/layer.h"
#include "nn/lora.h"
#include "nn/token_rows.h"
#include "runtime/sized.h"

bool lora_adapts(const hp_module *m) {
    return layer_is_linear(m) && layer_of(m)->adapter.rank > 0;
}

double lora_scale(const lora_settings *settings) {
    double rank = (double)settings->rank;
    return settings->alpha / (settings->is_stabilized ? sqrt(rank) : rank);
}

bool lora_owns(const char *path) {
    return strstr(path, LORA_DOWN ".weight") || strstr(path, LORA_UP ".weight") ||
           strstr(path, TOKEN_ROWS_PATH);
}

bool lora_name_matches(const char *name, const char *path) {
    if (strlen(name) > strlen(path))
        return false;
    const char *ending = path + strlen(path) - strlen(name);
    return strcmp(ending, name) == 0 && (ending == path || ending[-1] == '.');
}

void lora_attach(hp_ctx *c, hp_module *linear, const lora_settings *settings) {
    const tensor *weight = module_find_own(linear, ROLE_PARAMETER, "weight")->value;
    layer *adapted = linear->settings;
    int64_t inputs = weight->shape.sizes[!adapted->transposed];
    int64_t outputs = weight->shape.sizes[adapted->transposed];
    hp_init zeros = {sizeof zeros};
    hp_layer_options down = {sizeof down, .no_bias = true, .dtype = dtype_widened(weight->dtype)};
    hp_layer_options up = {sizeof up, .weight = &zeros, .no_bias = true, .dtype = down.dtype};
    hp_init_on_device_begin(c, tensor_device(weight)->name, false);
    hp_linear_create(c, linear, LORA_DOWN, inputs, settings->rank, &down, NULL);
    hp_linear_create(c, linear, LORA_UP, settings->rank, outputs, &up, NULL);
    hp_init_on_device_end(c);
    if (ctx_ok(c))
        adapted->adapter = *settings;
}

void lora_freeze_base(hp_ctx *c, hp_module *model) {
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    for (size_t i = 0; all && i < all->count; i++)
        all->items[i].value->requires_grad = lora_owns(all->items[i].path->text);
}

/* ---- Choosing the layers ---- */

/* Appends the linear layers at or below `m`. */
static void list_linear(hp_ctx *c, hp_module *m, module_matches *out) {
    if (!layer_is_linear(m)) {
        for (size_t i = 0; i < m->child_count; i++)
            list_linear(c, m->children[i], out);
        return;
    }
    hp_module **modules =
        memory_make_room(c, out->modules, out->count, &out->capacity, sizeof(hp_module *));
    if (!modules)
        return;
    out->modules = modules;
    modules[out->count++] = m;
}

/* The layers' own names, each once, as in "q_proj, k_proj". */
static phrase list_names(const module_matches *layers) {
    phrase names = {""};
    for (size_t i = 0; i < layers->count; i++) {
        const char *path = layers->modules[i]->path->text;
        const char *name = strrchr(path, '.') ? strrchr(path, '.') + 1 : path;
        size_t first = 0;
        while (!lora_name_matches(name, layers->modules[first]->path->text))
            first++;
        if (first == i)
            text_append(names.text, sizeof names.text, "%s%s", i > 0 ? ", " : "", name);
    }
    return names;
}

static bool check_target(hp_ctx *c, const char *target, const module_matches *layers) {
    if (!ctx_require(c, target, "a target"))
        return false;
    for (size_t i = 0; i < layers->count; i++)
        if (lora_name_matches(target, layers->modules[i]->path->text))
            return true;
    return REJECT(c, "the target \"%s\" is none of the layers that can have adapters: %s", target,
                  list_names(layers).text);
}

static bool is_target(const hp_lora_options *options, const hp_module *linear) {
    for (int64_t i = 0; i < options->target_count; i++)
        if (lora_name_matches(options->targets[i], linear->path->text))
            return true;
    return options->target_count == 0;
}

static bool check_untied(hp_ctx *c, const hp_module *linear) {
    const parameter *weight = module_find_own(linear, ROLE_PARAMETER, "weight");
    return weight->path == weight->value->parameter_path ||
           REJECT(c, "%s is tied to %s, so an adapter could not be merged into it",
                  weight->path->text, weight->value->parameter_path->text);
}

/* The linear layers that are to get adapters. The caller frees them, also after an error. */
static module_matches choose_layers(hp_ctx *c, hp_module *model, const char *pattern,
                                    const hp_lora_options *options) {
    module_matches found = module_match(c, model, pattern);
    module_matches layers = {0};
    for (size_t i = 0; i < found.count; i++)
        list_linear(c, found.modules[i], &layers);
    memory_free(c, found.modules);
    if (layers.count == 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "there is no linear layer to adapt in \"%s\"",
                      pattern ? pattern : model->path->text);
    for (int64_t i = 0; i < options->target_count && ctx_ok(c); i++)
        check_target(c, options->targets[i], &layers);
    size_t chosen = 0;
    for (size_t i = 0; i < layers.count && ctx_ok(c); i++)
        if (is_target(options, layers.modules[i]) && check_untied(c, layers.modules[i]))
            layers.modules[chosen++] = layers.modules[i];
    layers.count = chosen;
    return layers;
}

/* ---- The public calls ---- */

/* Fails if the model is on a mesh, or unless it has adapters just when it `should_have_adapters`.
 */
static bool check_state(hp_ctx *c, hp_module *model, bool should_have_adapters) {
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    if (!all)
        return false;
    bool is_spread = model->parallel != NULL;
    bool has_adapters = false;
    for (const parameter *entry = all->items; entry < all->items + all->count; entry++) {
        is_spread = is_spread || entry->value->layout;
        has_adapters = has_adapters || lora_owns(entry->path->text);
    }
    return (!is_spread && has_adapters == should_have_adapters) ||
           CTX_FAIL(c, HP_ERROR_STATE, "%s, and before the model is spread over a mesh",
                    should_have_adapters ? "tokens are made to train after hp_lora_apply"
                                         : "adapters are added once");
}

static bool check_options(hp_ctx *c, int64_t rank, const hp_lora_options *options) {
    if (rank < 1 || !(options->alpha >= 0) || isinf(options->alpha))
        return REJECT(c, "adapters cannot have the rank %" PRId64 " and the alpha %g", rank,
                      options->alpha);
    if (!(options->dropout >= 0 && options->dropout < 1))
        return REJECT(c, "an adapter's dropout must be at least 0 and below 1, not %g",
                      options->dropout);
    return options->target_count == 0 || (options->target_count > 0 && options->targets) ||
           REJECT(c, "the adapters' targets are NULL, or have a negative count");
}

hp_status hp_lora_apply(hp_ctx *c, hp_module *model, const char *pattern, int64_t rank,
                        const hp_lora_options *given) {
    hp_lora_options options;
    if (!SIZED_READ(c, &options, given, "hp_lora_options") || !check_options(c, rank, &options) ||
        !check_state(c, model, false))
        return hp_check(c);
    lora_settings settings = {.rank = rank,
                              .alpha = options.alpha > 0 ? options.alpha : 2 * (double)rank,
                              .dropout = options.dropout};
    module_matches layers = choose_layers(c, model, pattern, &options);
    for (size_t i = 0; i < layers.count && ctx_ok(c); i++)
        lora_attach(c, layers.modules[i], &settings);
    memory_free(c, layers.modules);
    lora_freeze_base(c, model);
    return c->status;
}

hp_status hp_lora_train_tokens(hp_ctx *c, hp_module *model, const int32_t *tokens, int64_t count) {
    if (!check_state(c, model, true) || count == 0)
        return hp_check(c);
    hp_module *embedding = token_rows_find_embedding(model);
    hp_module *head = token_rows_find_head(model);
    if (count < 0 || !tokens)
        return hp_fail(c, HP_ERROR_ARGUMENT, "the tokens are NULL, or have a negative count");
    if (!embedding)
        return hp_fail(c, HP_ERROR_ARGUMENT, "the model has no embedding, and so no tokens");
    token_rows_add(c, model, embedding, tokens, count);
    if (head && ctx_ok(c))
        token_rows_add(c, model, head, tokens, count);
    return c->status;
}
