/* GPT-2 as ordinary modules over the public API, with the names that `transformers` gives them. */
#include "models/gpt2.h"

#include <inttypes.h>
#include <math.h>

#include "hp/hp.h"
#include "models/causal_lm.h"

typedef struct gpt2_attention_settings {
    int64_t heads;
    int64_t head_dim;
    double scale;
    double dropout;
} gpt2_attention_settings;

/* x is [batch, length, hidden_size] here and in the rest of a block. */
static hp_tensor attention(hp_ctx *c, hp_module *m, hp_tensor x) {
    const gpt2_attention_settings *s = hp_module_settings(m);
    int64_t batch = hp_tensor_size(c, x, 0);
    int64_t length = hp_tensor_size(c, x, 1);
    hp_tensor qkv[3];
    hp_split(c, hp_call(c, m, "c_attn", x), -1, NULL, qkv, 3);
    for (int i = 0; i < 3; i++)
        qkv[i] = hp_transpose(
            c, hp_reshape(c, qkv[i], HP_INTS(batch, length, s->heads, s->head_dim)), 1, 2);
    hp_attention_options options = {
        sizeof options, .dropout = hp_module_is_training(m) ? s->dropout : 0, .scale = s->scale};
    x = hp_kv_cache_attention(c, qkv[0], qkv[1], qkv[2], &options);
    x = hp_reshape(c, hp_transpose(c, x, 1, 2), HP_INTS(batch, length, s->heads * s->head_dim));
    return hp_call(c, m, "resid_dropout", hp_call(c, m, "c_proj", x));
}

static hp_tensor mlp(hp_ctx *c, hp_module *m, hp_tensor x) {
    x = hp_gelu_tanh(c, hp_call(c, m, "c_fc", x));
    return hp_call(c, m, "dropout", hp_call(c, m, "c_proj", x));
}

static hp_tensor block(hp_ctx *c, hp_module *m, hp_tensor x) {
    x = hp_add(c, x, hp_call(c, m, "attn", hp_call(c, m, "ln_1", x)));
    return hp_add(c, x, hp_call(c, m, "mlp", hp_call(c, m, "ln_2", x)));
}

static hp_tensor transformer(hp_ctx *c, hp_module *m, hp_tensor tokens) {
    if (hp_tensor_rank(c, tokens) != 2)
        hp_fail(c, HP_ERROR_ARGUMENT, "the tokens must be [batch, length]");
    hp_tensor token_embeddings = hp_call(c, m, "wte", tokens);
    hp_tensor positions = hp_kv_cache_positions(c, hp_tensor_size(c, tokens, 1));
    hp_tensor position_embeddings =
        hp_call(c, m, "wpe", hp_dtensor_replicate_like(c, positions, tokens));
    hp_tensor x = hp_call(c, m, "drop", hp_add(c, token_embeddings, position_embeddings));
    return hp_call(c, m, "ln_f", hp_call(c, m, "h", x));
}

static hp_init normal(double std) {
    return (hp_init){sizeof(hp_init), .kind = HP_INIT_NORMAL, .spread = std};
}

static void add_projection(hp_ctx *c, hp_module *parent, const char *name, int64_t inputs,
                           int64_t outputs, double std) {
    hp_init weight = normal(std);
    hp_layer_options options = {sizeof options, .weight = &weight,
                                .bias = &(hp_init){sizeof(hp_init)}, .transposed = true};
    hp_linear_create(c, parent, name, inputs, outputs, &options, NULL);
}

static void add_norm(hp_ctx *c, hp_module *parent, const char *name, const gpt2_settings *s) {
    hp_layer_norm_create(
        c, parent, name, s->hidden_size,
        &(hp_layer_options){sizeof(hp_layer_options), .epsilon = s->layer_norm_epsilon}, NULL);
}

/* The projections that write to the residual stream start smaller, as every layer has two. */
static double residual_std(const gpt2_settings *s) {
    return s->init_std / sqrt(2 * (double)s->layers);
}

static void add_attention(hp_ctx *c, hp_module *parent, const gpt2_settings *s, int64_t depth) {
    gpt2_attention_settings own = {.heads = s->heads,
                                   .head_dim = s->hidden_size / s->heads,
                                   .scale = 1,
                                   .dropout = s->attn_pdrop};
    if (s->scale_attn_weights)
        own.scale /= sqrt((double)own.head_dim);
    if (s->scale_attn_by_inverse_layer_idx)
        own.scale /= (double)(depth + 1);
    hp_module *m;
    hp_module_create(c, parent, "attn", attention,
                     &(hp_module_options){sizeof(hp_module_options), .settings = &own,
                                          .settings_size = sizeof own},
                     &m);
    add_projection(c, m, "c_attn", s->hidden_size, 3 * s->hidden_size, s->init_std);
    add_projection(c, m, "c_proj", s->hidden_size, s->hidden_size, residual_std(s));
    hp_dropout_create(c, m, "resid_dropout", s->resid_pdrop, NULL);
}

static void add_mlp(hp_ctx *c, hp_module *parent, const gpt2_settings *s) {
    hp_module *m;
    hp_module_create(c, parent, "mlp", mlp, NULL, &m);
    add_projection(c, m, "c_fc", s->hidden_size, s->intermediate_size, s->init_std);
    add_projection(c, m, "c_proj", s->intermediate_size, s->hidden_size, residual_std(s));
    hp_dropout_create(c, m, "dropout", s->resid_pdrop, NULL);
}

static void add_transformer(hp_ctx *c, hp_module *parent, const gpt2_settings *s) {
    hp_init table = normal(s->init_std);
    hp_layer_options embedding = {sizeof embedding, .weight = &table};
    hp_module *m;
    hp_module *blocks;
    hp_module_create(c, parent, "transformer", transformer, NULL, &m);
    hp_embedding_create(c, m, "wte", s->vocab_size, s->hidden_size, &embedding, NULL);
    hp_embedding_create(c, m, "wpe", s->max_position_embeddings, s->hidden_size, &embedding, NULL);
    hp_dropout_create(c, m, "drop", s->embd_pdrop, NULL);
    hp_module_create(c, m, "h", NULL, NULL, &blocks);
    for (int64_t depth = 0; depth < s->layers; depth++) {
        hp_module *added;
        hp_module_create(c, blocks, phrase_format("%" PRId64, depth).text, block, NULL, &added);
        add_norm(c, added, "ln_1", s);
        add_attention(c, added, s, depth);
        add_norm(c, added, "ln_2", s);
        add_mlp(c, added, s);
    }
    add_norm(c, m, "ln_f", s);
}

hp_status gpt2_create(hp_ctx *c, const gpt2_settings *settings, hp_module **out) {
    causal_lm_create(c, &(causal_lm_settings){.vocabulary = settings->vocab_size}, out);
    add_transformer(c, *out, settings);
    hp_init head = normal(settings->init_std);
    head.tied =
        settings->tie_word_embeddings ? hp_parameter(c, *out, "transformer.wte.weight") : NULL;
    hp_linear_create(
        c, *out, "lm_head", settings->hidden_size, settings->vocab_size,
        &(hp_layer_options){sizeof(hp_layer_options), .weight = &head, .no_bias = true}, NULL);
    hp_drop(c, head.tied);
    return hp_check(c);
}
