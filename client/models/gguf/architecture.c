/* Translates GPT-2, Llama and Qwen2 from the names of `transformers` to those of llama.cpp. */
#include "models/gguf/architecture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const FAMILY_NAMES[] = {
    [GGUF_LLAMA] = "llama", [GGUF_QWEN2] = "qwen2", [GGUF_GPT2] = "gpt2"};

typedef struct gguf_renaming {
    const char *ours;
    const char *theirs;
} gguf_renaming;

/* No two architectures share a name but lm_head, so each table serves them all. */
static const gguf_renaming SETTINGS[] = {
    {"vocab_size", "vocab_size"},
    {"max_position_embeddings", "context_length"},
    {"hidden_size", "embedding_length"},
    {"intermediate_size", "feed_forward_length"},
    {"num_hidden_layers", "block_count"},
    {"num_attention_heads", "attention.head_count"},
    {"num_key_value_heads", "attention.head_count_kv"},
    {"head_dim", "attention.key_length"},
    {"head_dim", "attention.value_length"},
    {"head_dim", "rope.dimension_count"},
    {"rope_theta", "rope.freq_base"},
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon"},
    {"n_positions", "context_length"},
    {"n_embd", "embedding_length"},
    {"n_inner", "feed_forward_length"},
    {"n_layer", "block_count"},
    {"n_head", "attention.head_count"},
    {"layer_norm_epsilon", "attention.layer_norm_epsilon"},
};

static const gguf_renaming OUTER_MODULES[] = {
    {"model.embed_tokens", "token_embd"}, {"model.norm", "output_norm"},
    {"transformer.wte", "token_embd"},    {"transformer.wpe", "position_embd"},
    {"transformer.ln_f", "output_norm"},  {"lm_head", "output"},
};

static const gguf_renaming BLOCK_MODULES[] = {
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
};

static int64_t size_of(const gguf_architecture *self, const char *key) {
    return json_integer_value(json_object_get(self->settings, key));
}

static bool is_on(const gguf_architecture *self, const char *key) {
    return json_is_true(json_object_get(self->settings, key));
}

/* llama.cpp's qwen2 has neither llama3's scaling nor a head_dim of its own. Its llama has both, and
 * takes Qwen2's biases too. */
static bool fits_qwen2(const gguf_architecture *self) {
    return self->rope.factor == 0 &&
           self->head_dim * size_of(self, "num_attention_heads") == size_of(self, "hidden_size");
}

bool gguf_architecture_read(hp_ctx *c, gguf_architecture *self, json_t *settings) {
    *self = (gguf_architecture){.settings = settings, .family = GGUF_GPT2};
    config file = {
        .c = c, .path = "config.json", .root = json_pack("{sO}", "rope_parameters", settings)};
    if (!file.root)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for the model's settings");
    const char *type = json_string_value(json_object_get(settings, "model_type"));
    rope_read(&file, size_of(self, "max_position_embeddings"), &self->rope);
    config_close(&file);
    if (strcmp(type, "gpt2") == 0) {
        self->head_dim = size_of(self, "n_embd") / max_i64(size_of(self, "n_head"), 1);
    } else {
        self->head_dim = size_of(self, "head_dim");
        self->family = strcmp(type, "qwen2") == 0 && fits_qwen2(self) ? GGUF_QWEN2 : GGUF_LLAMA;
    }
    return ctx_ok(c);
}

void gguf_architecture_describe(const gguf_architecture *self, gguf_header *header) {
    const char *family = FAMILY_NAMES[self->family];
    gguf_add_text(header, "general.architecture", family);
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) {
        const json_t *value = json_object_get(self->settings, SETTINGS[i].ours);
        phrase key = phrase_format("%s.%s", family, SETTINGS[i].theirs);
        if (json_is_integer(value))
            gguf_add_uint32(header, key.text, json_integer_value(value));
        else if (value)
            gguf_add_float(header, key.text, json_real_value(value));
    }
    if (self->rope.linear_factor != 1) {
        gguf_add_text(header, phrase_format("%s.rope.scaling.type", family).text, "linear");
        gguf_add_float(header, phrase_format("%s.rope.scaling.factor", family).text,
                       self->rope.linear_factor);
    }
}

/* llama.cpp's name for the module of the first `length` bytes of `path`, or NULL. */
static const char *rename_module(const gguf_renaming *table, size_t count, const char *path,
                                 size_t length) {
    for (size_t i = 0; i < count; i++)
        if (strlen(table[i].ours) == length && strncmp(table[i].ours, path, length) == 0)
            return table[i].theirs;
    return NULL;
}

static bool map_outer(const gguf_architecture *self, const char *path, const char *leaf,
                      gguf_tensor_map *out) {
    const char *name =
        rename_module(OUTER_MODULES, COUNT_OF(OUTER_MODULES), path, (size_t)(leaf - path));
    if (!name)
        return false;
    out->name = phrase_format("%s%s", name, leaf);
    out->is_head = strcmp(name, is_on(self, "tie_word_embeddings") ? "token_embd" : "output") == 0;
    out->stays_float32 = strcmp(name, "position_embd") == 0;
    return true;
}

/* llama.cpp always scales GPT-2's attention by 1 / sqrt(head_dim), so the queries make up for any
 * other scale. */
static float query_scale(const gguf_architecture *self, long depth) {
    double scale = is_on(self, "scale_attn_weights") ? 1 : sqrt((double)self->head_dim);
    return (float)(is_on(self, "scale_attn_by_inverse_layer_idx") ? scale / (double)(depth + 1)
                                                                  : scale);
}

/* `path` begins with the block's number. RoPE pairs a head's two halves in `transformers` and in
 * llama.cpp's qwen2, but neighbours in its llama. */
static bool map_in_block(const gguf_architecture *self, const char *path, const char *leaf,
                         gguf_tensor_map *out) {
    char *dot;
    long depth = strtol(path, &dot, 10);
    const char *name = dot < leaf ? rename_module(BLOCK_MODULES, COUNT_OF(BLOCK_MODULES), dot + 1,
                                                  (size_t)(leaf - dot - 1))
                                  : NULL;
    if (!name)
        return false;
    out->name = phrase_format("blk.%ld.%s%s", depth, name, leaf);
    out->is_transposed = self->family == GGUF_GPT2;
    if (self->family == GGUF_LLAMA && (strcmp(name, "attn_q") == 0 || strcmp(name, "attn_k") == 0))
        out->rotary_head_dim = self->head_dim;
    if (strcmp(name, "attn_qkv") == 0) {
        out->scaled_outputs = size_of(self, "n_embd");
        out->scale = query_scale(self, depth);
    }
    return true;
}

bool gguf_architecture_map(hp_ctx *c, const gguf_architecture *self, const char *path,
                           gguf_tensor_map *out) {
    *out = (gguf_tensor_map){0};
    const char *blocks = self->family == GGUF_GPT2 ? "transformer.h." : "model.layers.";
    const char *leaf = strrchr(path, '.');
    bool is_mapped = leaf && (strncmp(path, blocks, strlen(blocks)) == 0
                                  ? map_in_block(self, path + strlen(blocks), leaf, out)
                                  : map_outer(self, path, leaf, out));
    return is_mapped || REJECT(c, "llama.cpp's %s has no place for the parameter %s",
                               FAMILY_NAMES[self->family], path);
}

int64_t gguf_architecture_rope_factors(const gguf_architecture *self,
                                       float factors[LLAMA_LARGEST_HEAD_DIM / 2]) {
    int64_t pairs = self->rope.factor > 0 ? self->head_dim / 2 : 0;
    float scaled[LLAMA_LARGEST_HEAD_DIM / 2];
    rope_compute_frequencies(&self->rope, pairs, scaled);
    rope_compute_frequencies(&(rope_settings){.theta = self->rope.theta, .linear_factor = 1}, pairs,
                             factors);
    for (int64_t i = 0; i < pairs; i++)
        factors[i] /= scaled[i];
    return pairs;
}
