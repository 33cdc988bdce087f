/* Llama as ordinary modules over the public API, with the names that `transformers` gives them. */
#include "models/llama.h"

#include <inttypes.h>

#include "hp/hp.h"
#include "models/causal_lm.h"

/* Projects [batch, length, hidden_size] to [batch, heads, length, head_dim]. */
static hp_tensor project(hp_ctx *c, hp_module *m, const char *name, hp_tensor x, int64_t heads) {
    const llama_settings *s = hp_module_settings(m);
    int64_t batch = hp_tensor_size(c, x, 0);
    int64_t length = hp_tensor_size(c, x, 1);
    x = hp_reshape(c, hp_call(c, m, name, x), HP_INTS(batch, length, heads, s->head_dim));
    return hp_transpose(c, x, 1, 2);
}

/* RoPE's angles, as [length, head_dim / 2]. */
static hp_tensor rotary_angles(hp_ctx *c, const llama_settings *s, int64_t length) {
    hp_tensor positions = hp_cast(c, hp_kv_cache_positions(c, length), HP_FLOAT32);
    float values[LLAMA_LARGEST_HEAD_DIM / 2];
    rope_compute_frequencies(&s->rope, s->head_dim / 2, values);
    hp_tensor frequencies = hp_tensor_from(c, values, HP_FLOAT32, HP_INTS(s->head_dim / 2));
    return hp_mul(c, hp_unsqueeze(c, positions, -1), frequencies);
}

static hp_tensor attention(hp_ctx *c, hp_module *m, hp_tensor x) {
    const llama_settings *s = hp_module_settings(m);
    int64_t batch = hp_tensor_size(c, x, 0);
    int64_t length = hp_tensor_size(c, x, 1);
    hp_tensor angles = hp_dtensor_replicate_like(c, rotary_angles(c, s, length), x);
    hp_tensor queries = hp_rotary(c, project(c, m, "q_proj", x, s->heads), angles);
    hp_tensor keys = hp_rotary(c, project(c, m, "k_proj", x, s->kv_heads), angles);
    hp_tensor values = project(c, m, "v_proj", x, s->kv_heads);
    hp_attention_options options = {sizeof options,
                                    .dropout = hp_module_is_training(m) ? s->attention_dropout : 0};
    x = hp_transpose(c, hp_kv_cache_attention(c, queries, keys, values, &options), 1, 2);
    x = hp_reshape(c, x, HP_INTS(batch, length, s->heads * s->head_dim));
    return hp_call(c, m, "o_proj", x);
}

static hp_tensor mlp(hp_ctx *c, hp_module *m, hp_tensor x) {
    hp_tensor gate = hp_call(c, m, "gate_proj", x);
    return hp_call(c, m, "down_proj", hp_swiglu(c, gate, hp_call(c, m, "up_proj", x)));
}

static hp_tensor block(hp_ctx *c, hp_module *m, hp_tensor x) {
    x = hp_add(c, x, hp_call(c, m, "self_attn", hp_call(c, m, "input_layernorm", x)));
    return hp_add(c, x, hp_call(c, m, "mlp", hp_call(c, m, "post_attention_layernorm", x)));
}

/* Gives the pad token's embedding no gradient, as the padding_idx of torch.nn.Embedding does. */
static hp_tensor freeze_padding(hp_ctx *c, const llama_settings *s, hp_tensor tokens, hp_tensor x) {
    hp_tensor padding = hp_full(c, (double)s->pad_token_id, HP_INT64, NULL, 0);
    hp_tensor is_padding = hp_eq(c, tokens, hp_dtensor_replicate_like(c, padding, tokens));
    return hp_where(c, hp_unsqueeze(c, is_padding, -1), hp_detach(c, x), x);
}

static hp_tensor decoder(hp_ctx *c, hp_module *m, hp_tensor tokens) {
    if (hp_tensor_rank(c, tokens) != 2)
        hp_fail(c, HP_ERROR_ARGUMENT, "the tokens must be [batch, length]");
    const llama_settings *s = hp_module_settings(m);
    hp_tensor x = hp_call(c, m, "embed_tokens", tokens);
    if (s->has_pad_token && hp_tensor_requires_grad(c, x))
        x = freeze_padding(c, s, tokens, x);
    return hp_call(c, m, "norm", hp_call(c, m, "layers", x));
}

static hp_init starting_weights(const llama_settings *s) {
    return (hp_init){sizeof(hp_init), .kind = HP_INIT_NORMAL, .spread = s->init_std};
}

static void add_projection(hp_ctx *c, hp_module *parent, const char *name, const llama_settings *s,
                           int64_t inputs, int64_t outputs, bool has_bias) {
    hp_init weight = starting_weights(s);
    hp_layer_options options = {sizeof options, .weight = &weight,
                                .bias = &(hp_init){sizeof(hp_init)}, .no_bias = !has_bias};
    hp_linear_create(c, parent, name, inputs, outputs, &options, NULL);
}

static void add_norm(hp_ctx *c, hp_module *parent, const char *name, const llama_settings *s) {
    hp_rms_norm_create(c, parent, name, s->hidden_size,
                       &(hp_layer_options){sizeof(hp_layer_options), .epsilon = s->rms_norm_eps},
                       NULL);
}

static void add_attention(hp_ctx *c, hp_module *parent, const llama_settings *s) {
    int64_t query_size = s->heads * s->head_dim;
    int64_t kv_size = s->kv_heads * s->head_dim;
    hp_module *m;
    hp_module_create(
        c, parent, "self_attn", attention,
        &(hp_module_options){sizeof(hp_module_options), .settings = s, .settings_size = sizeof *s},
        &m);
    add_projection(c, m, "q_proj", s, s->hidden_size, query_size, s->has_qkv_bias);
    add_projection(c, m, "k_proj", s, s->hidden_size, kv_size, s->has_qkv_bias);
    add_projection(c, m, "v_proj", s, s->hidden_size, kv_size, s->has_qkv_bias);
    add_projection(c, m, "o_proj", s, query_size, s->hidden_size, s->has_output_bias);
}

static void add_mlp(hp_ctx *c, hp_module *parent, const llama_settings *s) {
    hp_module *m;
    hp_module_create(c, parent, "mlp", mlp, NULL, &m);
    add_projection(c, m, "gate_proj", s, s->hidden_size, s->intermediate_size, s->mlp_bias);
    add_projection(c, m, "up_proj", s, s->hidden_size, s->intermediate_size, s->mlp_bias);
    add_projection(c, m, "down_proj", s, s->intermediate_size, s->hidden_size, s->mlp_bias);
}

static void add_decoder(hp_ctx *c, hp_module *parent, const llama_settings *s) {
    hp_init table = starting_weights(s);
    hp_module_options with_settings = {
        .size = sizeof with_settings, .settings = s, .settings_size = sizeof *s};
    hp_module *m;
    hp_module *blocks;
    hp_module_create(c, parent, "model", decoder, &with_settings, &m);
    hp_embedding_create(c, m, "embed_tokens", s->vocab_size, s->hidden_size,
                        &(hp_layer_options){sizeof(hp_layer_options), .weight = &table}, NULL);
    hp_module_create(c, m, "layers", NULL, NULL, &blocks);
    for (int64_t depth = 0; depth < s->layers; depth++) {
        hp_module *added;
        hp_module_create(c, blocks, phrase_format("%" PRId64, depth).text, block, NULL, &added);
        add_attention(c, added, s);
        add_mlp(c, added, s);
        add_norm(c, added, "input_layernorm", s);
        add_norm(c, added, "post_attention_layernorm", s);
    }
    add_norm(c, m, "norm", s);
}

hp_status llama_create(hp_ctx *c, const llama_settings *settings, hp_module **out) {
    causal_lm_create(c, out);
    add_decoder(c, *out, settings);
    hp_init head = starting_weights(settings);
    head.tied =
        settings->tie_word_embeddings ? hp_parameter(c, *out, "model.embed_tokens.weight") : NULL;
    hp_linear_create(
        c, *out, "lm_head", settings->hidden_size, settings->vocab_size,
        &(hp_layer_options){sizeof(hp_layer_options), .weight = &head, .no_bias = true}, NULL);
    hp_drop(c, head.tied);
    return hp_check(c);
}
