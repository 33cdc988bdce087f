/* A decoder as ordinary modules and ops, with the names that `transformers` gives them. Activations
 * between the modules are [batch, length, hidden_size]. */
#include "models/decoder/decoder.h"

#include <inttypes.h>

#include "hp/hp.h"
#include "models/decoder/tensor_parallel.h"
#include "nn/kv_cache.h"

enum { QUERIES, KEYS, VALUES, PROJECTIONS };

/* The settings of one layer's attention. */
typedef struct decoder_attention {
    decoder_settings shared;
    int64_t window;
    int64_t pairs; /* that RoPE rotates in a head; 0 in a layer without it */
    double attention_factor;
    int64_t short_length; /* not 0: longer sequences have the second frequencies */
    float frequencies[ROPE_MOST_PAIRS];
    float long_frequencies[ROPE_MOST_PAIRS];
} decoder_attention;

/* ---- Attention ---- */

/* Tensor parallelism divides qkv_proj in blocks of the keys' size, so it is cut into those. */
static void project_fused(hp_ctx *c, hp_module *m, const decoder_settings *s, hp_tensor x,
                          hp_tensor out[PROJECTIONS]) {
    int64_t batch = hp_tensor_size(c, x, 0);
    int64_t length = hp_tensor_size(c, x, 1);
    int64_t group = s->heads / s->kv_heads;
    hp_tensor blocks = hp_reshape(c, hp_call(c, m, "qkv_proj", x),
                                  HP_INTS(batch, length, group + 2, s->kv_heads * s->head_dim));
    hp_split(c, blocks, 2, (int64_t[]){group, 1, 1}, out, PROJECTIONS);
    for (int i = 0; i < PROJECTIONS; i++)
        out[i] = hp_flatten(c, out[i], 2, 3);
}

/* Takes a projection [batch, length, heads * head_dim] to [batch, heads, length, head_dim], through
 * the module `norm` unless that is NULL. */
static hp_tensor split_heads(hp_ctx *c, hp_module *m, const decoder_settings *s, hp_tensor x,
                             const char *norm) {
    int64_t batch = hp_tensor_size(c, x, 0);
    int64_t length = hp_tensor_size(c, x, 1);
    int64_t heads = hp_tensor_size(c, x, 2) / s->head_dim;
    if (norm && s->qk_norm == QK_NORM_ALL_HEADS)
        x = hp_call(c, m, norm, x);
    x = hp_reshape(c, x, HP_INTS(batch, length, heads, s->head_dim));
    if (norm && s->qk_norm == QK_NORM_EACH_HEAD)
        x = hp_call(c, m, norm, x);
    return hp_transpose(c, x, 1, 2);
}

/* Applies RoPE to [batch, heads, length, head_dim]. Packed documents may be short and long, so
 * LongRoPE computes both ways and chooses for each token. */
static hp_tensor rotate(hp_ctx *c, const decoder_attention *own, hp_tensor x) {
    if (own->pairs == 0)
        return x;
    int64_t length = hp_tensor_size(c, x, 2);
    hp_tensor positions = hp_kv_cache_positions(c, length);
    hp_tensor frequencies = hp_tensor_from(c, own->frequencies, HP_FLOAT32, HP_INTS(own->pairs));
    hp_tensor rotated = hp_rope(c, x, positions, frequencies, own->attention_factor);
    if (own->short_length == 0)
        return rotated;
    frequencies = hp_tensor_from(c, own->long_frequencies, HP_FLOAT32, HP_INTS(own->pairs));
    hp_tensor as_long = hp_rope(c, x, positions, frequencies, own->attention_factor);
    hp_tensor is_long = hp_unsqueeze(c, kv_cache_mark_long(c, length, own->short_length), -1);
    return hp_where(c, hp_dtensor_replicate_like(c, is_long, x), as_long, rotated);
}

/* Attention is divided only by heads that its operands all have, so under tensor parallelism a lone
 * head of keys or values is repeated for each of the queries'. */
static hp_tensor repeat_lone_head(hp_ctx *c, const decoder_settings *s, hp_tensor x) {
    bool repeats = s->kv_heads == 1 && hp_tensor_layout(c, x);
    return repeats ? hp_expand(c, x, HP_INTS(-1, s->heads, -1, -1)) : x;
}

static hp_tensor attention(hp_ctx *c, hp_module *m, hp_tensor x) {
    static const char *const LAYERS[PROJECTIONS] = {"q_proj", "k_proj", "v_proj"};
    static const char *const NORMS[PROJECTIONS] = {"q_norm", "k_norm", NULL};
    const decoder_attention *own = hp_module_settings(m);
    const decoder_settings *s = &own->shared;
    hp_tensor qkv[PROJECTIONS];
    if (s->is_fused)
        project_fused(c, m, s, x, qkv);
    for (int i = 0; i < PROJECTIONS; i++) {
        qkv[i] = split_heads(c, m, s, s->is_fused ? qkv[i] : hp_call(c, m, LAYERS[i], x), NORMS[i]);
        if (i != VALUES)
            qkv[i] = rotate(c, own, qkv[i]);
        if (i != QUERIES)
            qkv[i] = repeat_lone_head(c, s, qkv[i]);
    }
    hp_attention_options options = {
        sizeof options, .dropout = hp_module_is_training(m) ? s->attention_dropout : 0,
        .scale = s->attention_multiplier, .window = own->window, .softcap = s->attention_softcap};
    x = hp_kv_cache_attention(c, qkv[QUERIES], qkv[KEYS], qkv[VALUES], &options);
    return hp_call(c, m, "o_proj", hp_flatten(c, hp_transpose(c, x, 1, 2), 2, 3));
}

/* ---- The rest of the forward pass ---- */

static hp_tensor apply_gate(hp_ctx *c, gate_activation activation, hp_tensor gate, hp_tensor up) {
    switch (activation) {
    case GATE_SILU:
        return hp_swiglu(c, gate, up);
    case GATE_GELU_TANH:
        return hp_geglu(c, gate, up);
    case GATE_GELU:
        return hp_mul(c, hp_gelu(c, gate), up);
    default:
        return hp_mul(c, hp_relu(c, gate), up);
    }
}

static hp_tensor mlp(hp_ctx *c, hp_module *m, hp_tensor x) {
    const decoder_settings *s = hp_module_settings(m);
    hp_tensor halves[2];
    if (s->is_fused) {
        hp_split(c, hp_call(c, m, "gate_up_proj", x), -1, NULL, halves, 2);
    } else {
        halves[0] = hp_call(c, m, "gate_proj", x);
        halves[1] = hp_call(c, m, "up_proj", x);
    }
    return hp_call(c, m, "down_proj", apply_gate(c, s->activation, halves[0], halves[1]));
}

static hp_tensor norm_adding_one(hp_ctx *c, hp_module *m, hp_tensor x) {
    const decoder_settings *s = hp_module_settings(m);
    hp_tensor weight = hp_add(c, hp_parameter(c, m, "weight"), hp_number(c, 1));
    return hp_rms_norm(c, x, weight, s->rms_norm_eps);
}

static hp_tensor multiply(hp_ctx *c, hp_tensor x, double multiplier) {
    return multiplier == 0 || multiplier == 1 ? x : hp_mul(c, x, hp_number(c, multiplier));
}

/* The modules of half a block, in the order of their calls. A norm that it lacks is NULL. */
typedef struct sublayer {
    const char *norm_before;
    const char *name;
    const char *norm_after;
} sublayer;

enum { SUBLAYER_COUNT = 2 };

static const sublayer SUBLAYERS[][SUBLAYER_COUNT] = {
    [NORMS_BEFORE] = {{.norm_before = "input_layernorm", .name = "self_attn"},
                      {.norm_before = "post_attention_layernorm", .name = "mlp"}},
    [NORMS_AFTER] = {{.name = "self_attn", .norm_after = "post_attention_layernorm"},
                     {.name = "mlp", .norm_after = "post_feedforward_layernorm"}},
    [NORMS_AROUND] = {{.norm_before = "input_layernorm",
                       .name = "self_attn",
                       .norm_after = "post_attention_layernorm"},
                      {.norm_before = "pre_feedforward_layernorm",
                       .name = "mlp",
                       .norm_after = "post_feedforward_layernorm"}}};

static hp_tensor add_sublayer(hp_ctx *c, hp_module *m, const sublayer *part, hp_tensor x) {
    const decoder_settings *s = hp_module_settings(m);
    hp_tensor y = part->norm_before ? hp_call(c, m, part->norm_before, x) : x;
    y = hp_call(c, m, part->name, y);
    if (part->norm_after)
        y = hp_call(c, m, part->norm_after, y);
    if (s->residual_dropout > 0 && hp_module_is_training(m))
        y = hp_dropout(c, y, s->residual_dropout);
    return hp_add(c, x, multiply(c, y, s->residual_multiplier));
}

static hp_tensor block(hp_ctx *c, hp_module *m, hp_tensor x) {
    const decoder_settings *s = hp_module_settings(m);
    for (int i = 0; i < SUBLAYER_COUNT; i++)
        x = add_sublayer(c, m, &SUBLAYERS[s->norms][i], x);
    return x;
}

/* Gives the pad token's embedding no gradient, as the padding_idx of torch.nn.Embedding does. */
static hp_tensor freeze_padding(hp_ctx *c, const decoder_settings *s, hp_tensor tokens,
                                hp_tensor x) {
    hp_tensor padding = hp_full(c, (double)s->pad_token_id, HP_INT64, NULL, 0);
    hp_tensor is_padding = hp_eq(c, tokens, hp_dtensor_replicate_like(c, padding, tokens));
    return hp_where(c, hp_unsqueeze(c, is_padding, -1), hp_detach(c, x), x);
}

static hp_tensor decoder(hp_ctx *c, hp_module *m, hp_tensor tokens) {
    if (hp_tensor_rank(c, tokens) != 2)
        hp_fail(c, HP_ERROR_ARGUMENT, "the tokens must be [batch, length]");
    const decoder_settings *s = hp_module_settings(m);
    hp_tensor x = hp_call(c, m, "embed_tokens", tokens);
    if (s->has_pad_token && hp_tensor_requires_grad(c, x))
        x = freeze_padding(c, s, tokens, x);
    x = multiply(c, x, s->embedding_multiplier);
    x = hp_call(c, m, "norm", hp_call(c, m, "layers", x));
    /* The head has no bias, so dividing its input divides the logits. */
    return s->logits_scaling == 0 ? x : hp_div(c, x, hp_number(c, s->logits_scaling));
}

/* ---- Building ---- */

static hp_init starting_weights(const decoder_settings *s) {
    return (hp_init){sizeof(hp_init), .kind = HP_INIT_NORMAL, .spread = s->init_std};
}

static hp_module *add_module(hp_ctx *c, hp_module *parent, const char *name, hp_forward forward,
                             const decoder_settings *s) {
    hp_module_options options = {sizeof options, .settings = s, .settings_size = sizeof *s};
    hp_module *added;
    hp_module_create(c, parent, name, forward, &options, &added);
    return added;
}

static void add_projection(hp_ctx *c, hp_module *parent, const char *name,
                           const decoder_settings *s, int64_t inputs, int64_t outputs,
                           bool has_bias) {
    hp_init weight = starting_weights(s);
    hp_layer_options options = {sizeof options, .weight = &weight,
                                .bias = &(hp_init){sizeof(hp_init)}, .no_bias = !has_bias};
    hp_linear_create(c, parent, name, inputs, outputs, &options, NULL);
}

/* Adds an RMS norm of the family's kind to `parent`, unless `name` is NULL. */
static void add_norm(hp_ctx *c, hp_module *parent, const char *name, const decoder_settings *s,
                     int64_t width) {
    hp_layer_options options = {sizeof options, .epsilon = s->rms_norm_eps};
    if (name && s->norms_add_one)
        hp_module_add_parameter(c, add_module(c, parent, name, norm_adding_one, s), "weight",
                                HP_INTS(width), NULL);
    else if (name)
        hp_rms_norm_create(c, parent, name, width, &options, NULL);
}

static decoder_attention describe_attention(const decoder_config *described, int64_t depth) {
    const decoder_layer *layer = &described->layers[depth];
    const rope_settings *rope = layer->is_sliding ? &described->sliding_rope : &described->rope;
    decoder_attention own = {.shared = described->settings,
                             .window = layer->is_sliding ? described->settings.sliding_window : 0,
                             .pairs = layer->skips_rope ? 0 : rope->pairs,
                             .attention_factor = rope->attention_factor,
                             .short_length = rope_short_length(rope)};
    rope_compute_frequencies(rope, false, own.frequencies);
    if (own.short_length > 0)
        rope_compute_frequencies(rope, true, own.long_frequencies);
    return own;
}

static void add_attention(hp_ctx *c, hp_module *parent, const decoder_attention *own) {
    const decoder_settings *s = &own->shared;
    int64_t query_size = s->heads * s->head_dim;
    int64_t kv_size = s->kv_heads * s->head_dim;
    hp_module_options options = {sizeof options, .settings = own, .settings_size = sizeof *own};
    hp_module *m;
    hp_module_create(c, parent, "self_attn", attention, &options, &m);
    if (s->is_fused) {
        add_projection(c, m, "qkv_proj", s, s->hidden_size, query_size + 2 * kv_size,
                       s->has_qkv_bias);
    } else {
        add_projection(c, m, "q_proj", s, s->hidden_size, query_size, s->has_qkv_bias);
        add_projection(c, m, "k_proj", s, s->hidden_size, kv_size, s->has_qkv_bias);
        add_projection(c, m, "v_proj", s, s->hidden_size, kv_size, s->has_qkv_bias);
    }
    add_projection(c, m, "o_proj", s, query_size, s->hidden_size, s->has_output_bias);
    if (s->qk_norm != QK_NORM_NONE) {
        add_norm(c, m, "q_norm", s, s->qk_norm == QK_NORM_EACH_HEAD ? s->head_dim : query_size);
        add_norm(c, m, "k_norm", s, s->qk_norm == QK_NORM_EACH_HEAD ? s->head_dim : kv_size);
    }
}

static void add_mlp(hp_ctx *c, hp_module *parent, const decoder_settings *s) {
    hp_module *m = add_module(c, parent, "mlp", mlp, s);
    int64_t inner = s->intermediate_size;
    if (s->is_fused) {
        add_projection(c, m, "gate_up_proj", s, s->hidden_size, 2 * inner, s->mlp_bias);
    } else {
        add_projection(c, m, "gate_proj", s, s->hidden_size, inner, s->mlp_bias);
        add_projection(c, m, "up_proj", s, s->hidden_size, inner, s->mlp_bias);
    }
    add_projection(c, m, "down_proj", s, inner, s->hidden_size, s->mlp_bias);
}

static void add_block(hp_ctx *c, hp_module *parent, const decoder_config *described,
                      int64_t depth) {
    const decoder_settings *s = &described->settings;
    hp_module *m = add_module(c, parent, phrase_format("%" PRId64, depth).text, block, s);
    decoder_attention own = describe_attention(described, depth);
    add_attention(c, m, &own);
    add_mlp(c, m, s);
    for (int i = 0; i < SUBLAYER_COUNT; i++) {
        add_norm(c, m, SUBLAYERS[s->norms][i].norm_before, s, s->hidden_size);
        add_norm(c, m, SUBLAYERS[s->norms][i].norm_after, s, s->hidden_size);
    }
}

static hp_module *add_decoder(hp_ctx *c, hp_module *parent, const decoder_config *described) {
    const decoder_settings *s = &described->settings;
    bool is_nested = described->family->is_multimodal;
    if (is_nested)
        parent = add_module(c, parent, "model", NULL, s);
    hp_module *m = add_module(c, parent, is_nested ? "language_model" : "model", decoder, s);
    hp_init table = starting_weights(s);
    hp_embedding_create(c, m, "embed_tokens", s->vocab_size, s->hidden_size,
                        &(hp_layer_options){sizeof(hp_layer_options), .weight = &table}, NULL);
    hp_module *blocks = add_module(c, m, "layers", NULL, s);
    for (int64_t depth = 0; depth < s->layers; depth++)
        add_block(c, blocks, described, depth);
    add_norm(c, m, "norm", s, s->hidden_size);
    return m;
}

hp_status decoder_create(hp_ctx *c, const decoder_config *described, hp_module *model) {
    const decoder_settings *s = &described->settings;
    hp_module *body = add_decoder(c, model, described);
    hp_init head = starting_weights(s);
    head.tied = s->tie_word_embeddings ? hp_parameter(c, body, "embed_tokens.weight") : NULL;
    hp_linear_create(
        c, model, "lm_head", s->hidden_size, s->vocab_size,
        &(hp_layer_options){sizeof(hp_layer_options), .weight = &head, .no_bias = true}, NULL);
    hp_drop(c, head.tied);
    return decoder_split(c, s, model);
}
