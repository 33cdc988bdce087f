/* Translates parameters from the names and layouts of `transformers` to those of llama.cpp. */
#include "models/gguf/tensor_map.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct gguf_renaming {
    const char *ours;
    const char *theirs;
} gguf_renaming;

/* GPT-2 and the decoder share no name but lm_head, so each table serves both. */
static const gguf_renaming OUTER_MODULES[] = {
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"model.language_model.embed_tokens", "token_embd"},
    {"model.language_model.norm", "output_norm"},
    {"transformer.wte", "token_embd"},
    {"transformer.wpe", "position_embd"},
    {"transformer.ln_f", "output_norm"},
    {"lm_head", "output"},
};

static const gguf_renaming BLOCK_MODULES[] = {
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "post_attention_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
};

/* llama.cpp's name for the module whose path goes from `path` up to `end`, or NULL. */
static const char *rename_module(const gguf_renaming *table, size_t count, const char *path,
                                 const char *end) {
    size_t length = (size_t)(end - path);
    for (size_t i = 0; i < count; i++)
        if (strlen(table[i].ours) == length && strncmp(table[i].ours, path, length) == 0)
            return table[i].theirs;
    return NULL;
}

static bool map_outer(const gguf_architecture *self, const char *path, const char *leaf,
                      gguf_tensor_map *out) {
    const char *name = rename_module(OUTER_MODULES, COUNT_OF(OUTER_MODULES), path, leaf);
    if (!name)
        return false;
    bool table_is_head = self->target ? self->decoder.settings.tie_word_embeddings &&
                                            !self->target->needs_stored_head
                                      : self->gpt2.tie_word_embeddings;
    out->name = phrase_format("%s%s", name, leaf);
    out->is_head = strcmp(name, table_is_head ? "token_embd" : "output") == 0;
    out->stays_float32 = strcmp(name, "position_embd") == 0;
    return true;
}

/* llama.cpp always scales GPT-2's attention by 1 / sqrt(head_dim), so the queries make up for any
 * other scale. */
static void arrange_gpt2(const gpt2_settings *s, const char *name, long depth,
                         gguf_tensor_map *out) {
    out->is_transposed = true;
    if (strcmp(name, "attn_qkv") != 0)
        return;
    int64_t head_dim = s->hidden_size / s->heads;
    double scale = s->scale_attn_weights ? 1 : sqrt((double)head_dim);
    out->scaled_outputs = s->hidden_size;
    out->scale = (float)(s->scale_attn_by_inverse_layer_idx ? scale / (double)(depth + 1) : scale);
}

/* Where llama.cpp has no key for the scale of attention, the queries' last weight makes up for it.
 */
static void arrange_decoder(const gguf_target *target, const decoder_settings *s, const char *name,
                            gguf_tensor_map *out) {
    if (target->interleaves_rope && (strcmp(name, "attn_q") == 0 || strcmp(name, "attn_k") == 0))
        out->rotary_head_dim = s->head_dim;
    if (s->attention_multiplier == 0 || target->has_multipliers ||
        strcmp(name, s->qk_norm == QK_NORM_NONE ? "attn_q" : "attn_q_norm") != 0)
        return;
    int64_t assumed =
        s->layers == target->layers_of_other_scale ? s->hidden_size / s->heads : s->head_dim;
    out->scaled_outputs = s->qk_norm == QK_NORM_EACH_HEAD ? s->head_dim : s->heads * s->head_dim;
    out->scale = (float)(s->attention_multiplier * sqrt((double)assumed));
}

/* `path` begins with the block's number. Where norms come only before the sublayers, the one that
 * is named after attention is the MLP's. */
static bool map_in_block(const gguf_architecture *self, const char *path, const char *leaf,
                         gguf_tensor_map *out) {
    char *dot;
    long depth = strtol(path, &dot, 10);
    const char *name =
        dot < leaf ? rename_module(BLOCK_MODULES, COUNT_OF(BLOCK_MODULES), dot + 1, leaf) : NULL;
    if (!name)
        return false;
    if (self->decoder.settings.norms == NORMS_BEFORE && strcmp(name, "post_attention_norm") == 0)
        name = "ffn_norm";
    out->name = phrase_format("blk.%ld.%s%s", depth, name, leaf);
    if (self->target)
        arrange_decoder(self->target, &self->decoder.settings, name, out);
    else
        arrange_gpt2(&self->gpt2, name, depth, out);
    return true;
}

bool gguf_tensor_map_find(hp_ctx *c, const gguf_architecture *architecture, const char *path,
                          gguf_tensor_map *out) {
    const decoder_config *decoder = &architecture->decoder;
    *out = (gguf_tensor_map){.adds_one =
                                 decoder->settings.norms_add_one && strstr(path, "norm.weight")};
    const char *blocks = architecture->target ? decoder_config_blocks(decoder) : GPT2_BLOCKS;
    size_t prefix = strlen(blocks) - strlen("*");
    const char *leaf = strrchr(path, '.');
    bool is_mapped = leaf && (strncmp(path, blocks, prefix) == 0
                                  ? map_in_block(architecture, path + prefix, leaf, out)
                                  : map_outer(architecture, path, leaf, out));
    return is_mapped ||
           REJECT(c, "llama.cpp's %s has no place for the parameter %s", architecture->name, path);
}
