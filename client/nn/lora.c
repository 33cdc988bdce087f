/* LoRA: adds low-rank adapters to linear layers, and freezes the rest of the model. */
#include "hp/lora.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "hp/meta.h"
#include "nn/layer.h"
#include "nn/lora.h"
#include "runtime/sized.h"

bool lora_adapts(const hp_module *m) {
    return layer_is_linear(m) && layer_of(m)->adapter_rank > 0;
}

double lora_scale(const hp_module *m) {
    return layer_of(m)->adapter_alpha / (double)layer_of(m)->adapter_rank;
}

bool lora_owns(const char *path) {
    return strstr(path, LORA_DOWN ".weight") || strstr(path, LORA_UP ".weight");
}

typedef void layer_action(hp_ctx *c, hp_module *m, int64_t rank, double alpha);

static void check_untied(hp_ctx *c, hp_module *m, int64_t rank, double alpha) {
    (void)rank;
    (void)alpha;
    const parameter *weight = module_find_own(m, ROLE_PARAMETER, "weight");
    if (weight->path != weight->value->parameter_path)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "%s is tied to %s, so an adapter could not be merged into it",
                      weight->path->text, weight->value->parameter_path->text);
}

static void adapt(hp_ctx *c, hp_module *m, int64_t rank, double alpha) {
    const parameter *weight = module_find_own(m, ROLE_PARAMETER, "weight");
    layer *settings = m->settings;
    const int64_t *sizes = weight->value->shape.sizes;
    hp_init zeros = {sizeof zeros};
    hp_layer_options down = {sizeof down, .no_bias = true,
                             .dtype = dtype_widened(weight->value->dtype)};
    hp_layer_options up = {sizeof up, .weight = &zeros, .no_bias = true, .dtype = down.dtype};
    hp_init_on_device_begin(c, tensor_device(weight->value)->name, false);
    hp_linear_create(c, m, LORA_DOWN, sizes[!settings->transposed], rank, &down, NULL);
    hp_linear_create(c, m, LORA_UP, rank, sizes[settings->transposed], &up, NULL);
    hp_init_on_device_end(c);
    if (!ctx_ok(c))
        return;
    settings->adapter_rank = rank;
    settings->adapter_alpha = alpha;
}

/* Calls `action` on each linear layer at or below `m`, and gives their number. */
static int64_t for_each_linear(hp_ctx *c, layer_action *action, hp_module *m, int64_t rank,
                               double alpha) {
    if (layer_is_linear(m)) {
        action(c, m, rank, alpha);
        return 1;
    }
    int64_t count = 0;
    for (size_t i = 0; i < m->child_count; i++)
        count += for_each_linear(c, action, m->children[i], rank, alpha);
    return count;
}

static bool check_untouched(hp_ctx *c, const hp_module *model, const parameter_list *all) {
    for (const parameter *entry = all->items; entry < all->items + all->count; entry++)
        if (model->parallel || entry->value->layout || lora_owns(entry->path->text))
            return CTX_FAIL(c, HP_ERROR_STATE,
                            "adapters are added once, and before the model is spread over a mesh");
    return true;
}

hp_status hp_lora_apply(hp_ctx *c, hp_module *model, const char *pattern, int64_t rank,
                        const hp_lora_options *given) {
    hp_lora_options options;
    SIZED_READ(c, &options, given, "hp_lora_options");
    if (rank < 1 || !(options.alpha >= 0) || isinf(options.alpha))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "adapters cannot have the rank %" PRId64 " and the alpha %g", rank,
                      options.alpha);
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    if (!all || !check_untouched(c, model, all))
        return hp_check(c);
    module_matches found = module_match(c, model, pattern);
    double alpha = options.alpha > 0 ? options.alpha : 2 * (double)rank;
    int64_t count = 0;
    for (size_t i = 0; i < found.count; i++)
        count += for_each_linear(c, check_untied, found.modules[i], rank, alpha);
    for (size_t i = 0; i < found.count && ctx_ok(c); i++)
        for_each_linear(c, adapt, found.modules[i], rank, alpha);
    memory_free(c, found.modules);
    if (count == 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "there is no linear layer to adapt in \"%s\"",
                      pattern ? pattern : model->path->text);
    all = module_list(c, model, ROLE_PARAMETER);
    for (size_t i = 0; all && i < all->count; i++)
        all->items[i].value->requires_grad = lora_owns(all->items[i].path->text);
    return c->status;
}
