/* The forward of a whole language model: from tokens to logits, or with targets to their loss. The
 * loss is computed inside the model's call, where its precision and its parallel plan hold. */
#include "models/causal_lm.h"

#include "hp/hp.h"
#include "nn/kv_cache.h"
#include "nn/layer.h"
#include "nn/lora.h"
#include "nn/packing.h"
#include "nn/token_rows.h"
#include "ops/softcap.h"
#include "runtime/sized.h"

enum { HIDDEN, TARGETS, LOSS_INPUTS };

/* The logits that exist at a time, if the head has to be called as a module. */
static const int64_t CHUNK_LOGITS = 8 << 20;

static const hp_loss_options SUMMED = {.size = sizeof SUMMED, .reduction = HP_LOSS_SUM};

/* ---- A head that is called as a module ---- */

static hp_tensor compute_logits(hp_ctx *c, hp_module *model, hp_tensor hidden) {
    const causal_lm_settings *s = hp_module_settings(model);
    return softcap_apply(c, hp_call(c, model->children[1], NULL, hidden), s->softcap);
}

/* The indices of the `targets` [tokens] that count; on meta, of all. If none does it is the first,
 * so that the loss has a gradient. */
static hp_tensor find_counted(hp_ctx *c, hp_tensor targets) {
    const tensor *given = tensor_of(c, targets);
    int64_t tokens = hp_tensor_count(c, targets);
    if (!given || tensor_is_meta(given) || tokens == 0)
        return hp_arange(c, 0, tokens);
    int64_t *values = memory_array(c, (size_t)tokens, sizeof *values);
    if (!values)
        return POISON;
    hp_tensor_read(c, targets, values, HP_INT64, tokens);
    int64_t count = 0;
    for (int64_t i = 0; i < tokens; i++)
        if (values[i] != HP_IGNORED_TARGET)
            values[count++] = i;
    if (count == 0)
        values[count++] = 0;
    hp_tensor indices = hp_tensor_from(c, values, HP_INT64, HP_INTS(count));
    memory_free(c, values);
    return indices;
}

static hp_status chunk_loss(hp_ctx *c, void *model, const hp_tensor *inputs, int64_t input_count,
                            hp_tensor *outputs, int64_t output_count) {
    (void)input_count;
    (void)output_count;
    hp_tensor logits = hp_cast(c, compute_logits(c, model, inputs[HIDDEN]), HP_FLOAT32);
    outputs[0] = hp_cross_entropy(c, logits, inputs[TARGETS], &SUMMED);
    return hp_check(c);
}

/* Calls the head on chunks of the tokens that count. Backward computes their logits again. */
static hp_tensor call_in_chunks(hp_ctx *c, hp_module *model, hp_tensor hidden, hp_tensor targets) {
    const causal_lm_settings *s = hp_module_settings(model);
    int64_t chunk = max_i64(CHUNK_LOGITS / max_i64(s->vocabulary, 1), 1);
    hidden = hp_flatten(c, hidden, 0, -2);
    targets = hp_flatten(c, targets, 0, -1);
    hp_tensor counted = find_counted(c, targets);
    hp_callback block = {.size = sizeof block, .function = chunk_loss, .payload = model};
    hp_tensor total = NULL;
    for (int64_t first = 0; first == 0 || first < hp_tensor_count(c, counted); first += chunk) {
        hp_tensor picked = hp_slice(c, counted, 0, first, first + chunk, 1);
        hp_tensor inputs[LOSS_INPUTS];
        hp_tensor loss;
        inputs[HIDDEN] = hp_index_select(c, hidden, 0, picked);
        inputs[TARGETS] = hp_index_select(c, targets, 0, picked);
        hp_recompute(c, &block, inputs, LOSS_INPUTS, &loss, 1, NULL);
        total = total ? hp_add(c, total, loss) : loss;
    }
    return total;
}

/* ---- The model ---- */

/* Whether a head does nothing but multiply by its weight [vocabulary, width]. */
static bool is_bare(const hp_module *head) {
    return layer_is_linear(head) && !layer_of(head)->has_bias && !layer_of(head)->transposed &&
           !module_has_hooks(head) && !lora_adapts(head);
}

static hp_tensor head_loss(hp_ctx *c, hp_module *model, hp_tensor hidden, hp_tensor targets) {
    const causal_lm_settings *s = hp_module_settings(model);
    hp_module *head = model->children[1];
    if (!is_bare(head))
        return call_in_chunks(c, model, hidden, targets);
    hp_linear_loss_options options = {
        .size = sizeof options, .loss = &SUMMED, .softcap = s->softcap};
    token_rows_get(c, head, &options.rows, &options.row_ids);
    return hp_linear_cross_entropy(c, hidden, hp_parameter(c, head, "weight"), targets, &options);
}

/* The inputs are the tokens, and from hp_model_loss their targets. A program may have added
 * children, which then follow the head. */
static hp_status forward(hp_ctx *c, void *payload, const hp_tensor *inputs, int64_t input_count,
                         hp_tensor *outputs, int64_t output_count) {
    hp_module *m = payload;
    if (m->child_count < 2)
        return hp_fail(c, HP_ERROR_STATE, "a language model needs a decoder and a head");
    if (input_count != (c->mode.packing ? LOSS_INPUTS : 1) || output_count != 1)
        return hp_fail(c, HP_ERROR_ARGUMENT, "a language model takes tokens, and gives one output");
    hp_tensor x = hp_call(c, m->children[0], NULL, inputs[0]);
    if (input_count == LOSS_INPUTS)
        x = head_loss(c, m, packing_to_all(c, c->mode.packing, x, 1), inputs[TARGETS]);
    else
        x = compute_logits(c, m, m->child_count == 2 ? kv_cache_keep_wanted(c, x) : x);
    for (size_t i = 2; input_count == 1 && i < m->child_count; i++)
        x = hp_call(c, m->children[i], NULL, x);
    outputs[0] = x;
    return hp_check(c);
}

hp_status causal_lm_create(hp_ctx *c, const causal_lm_settings *settings, hp_module **out) {
    hp_module_options options = {.size = sizeof options,
                                 .forward_many = forward,
                                 .settings = settings,
                                 .settings_size = sizeof *settings};
    return hp_module_create(c, NULL, NULL, NULL, &options, out);
}

static bool check_batch(hp_ctx *c, const hp_batch *batch) {
    const tensor *inputs = tensor_of(c, batch->inputs);
    const tensor *targets = tensor_of(c, batch->targets);
    const tensor *positions = batch->positions ? tensor_of(c, batch->positions) : NULL;
    if (!inputs || !targets || !ctx_ok(c))
        return false;
    if (inputs->shape.rank != 2 || !shape_equal(&inputs->shape, &targets->shape))
        return REJECT(
            c,
            "hp_model_loss: the inputs are %s and the targets %s, but both must be [batch, length]",
            shape_describe(&inputs->shape).text, shape_describe(&targets->shape).text);
    shape row = {.rank = 1, .sizes = {inputs->shape.sizes[1]}};
    return !positions || (positions->dtype == HP_INT64 && shape_equal(&positions->shape, &row)) ||
           REJECT(c, "hp_model_loss: the positions are %s, but must be int64 %s",
                  tensor_summary(positions).text, shape_describe(&row).text);
}

/* A prefix has other activations in a long document than in a short one. */
static bool may_share_prefixes(hp_ctx *c, const hp_module *model, const hp_batch *batch) {
    const causal_lm_settings *s = hp_module_settings(model);
    return s->short_length == 0 || hp_tensor_size(c, batch->inputs, 1) <= s->short_length;
}

hp_tensor hp_model_loss(hp_ctx *c, hp_module *model, const hp_batch *given) {
    hp_batch batch;
    if (!ctx_require(c, model, "hp_model_loss: the model") ||
        !ctx_require(c, given, "hp_model_loss: the batch") ||
        !SIZED_READ(c, &batch, given, "hp_batch") || !check_batch(c, &batch))
        return POISON;
    if (model->forward_many != forward || model->child_count != 2) {
        ctx_set_error(
            c, HP_ERROR_ARGUMENT,
            "hp_model_loss takes a whole model from hp_model_create, that ends with its head");
        return POISON;
    }
    ctx_mode outer = c->mode;
    tensor_follow(c, tensor_of(c, batch.inputs)); /* for the indices of the packing */
    scope opened = scope_open(c);
    hp_tensor loss = POISON;
    packing *packed =
        packing_create(c, batch.inputs, batch.positions, may_share_prefixes(c, model, &batch));
    c->mode.packing = packed;
    if (packed) {
        packed->omits_last_tokens = batch.omits_last_tokens != 0;
        hp_call_many(c, model, NULL,
                     HP_TENSORS(packing_to_distinct(c, packed, batch.inputs, 1), batch.targets),
                     &loss, 1);
    }
    c->mode = outer;
    object_release(c, packed);
    return scope_close_returning(c, opened, loss);
}
