/* Gives a decoder's modules their tensor-parallel styles, as in Megatron-LM. */
#include "models/decoder/tensor_parallel.h"

#include "hp/parallel.h"

/* Only the norms that column-wise layers follow gather the positions. A norm on a sublayer's output
 * takes them as they come, and a block without norms on its inputs would gather for each layer. */
static void split_norms(hp_ctx *c, const decoder_settings *s, hp_module *model) {
    if (s->norms == NORMS_AFTER)
        return;
    const char *before_mlp =
        s->norms == NORMS_AROUND ? "*.pre_feedforward_layernorm" : "*.post_attention_layernorm";
    hp_parallel_split(c, model, "*.input_layernorm", HP_SPLIT_SEQUENCE, NULL);
    hp_parallel_split(c, model, before_mlp, HP_SPLIT_SEQUENCE, NULL);
    hp_parallel_split(c, model, "*.norm", HP_SPLIT_SEQUENCE, NULL);
}

/* Every worker computes a lone head of keys and values for itself. */
static void split_separate(hp_ctx *c, const decoder_settings *s, hp_module *model) {
    hp_parallel_split_options query_heads = {sizeof query_heads, .heads = s->heads};
    hp_parallel_split_options kv_heads = {sizeof kv_heads, .heads = s->kv_heads};
    hp_parallel_split(c, model, "*.q_proj", HP_SPLIT_COLUMNS, &query_heads);
    if (s->kv_heads > 1)
        hp_parallel_split(c, model, "*.[kv]_proj", HP_SPLIT_COLUMNS, &kv_heads);
    hp_parallel_split(c, model, "*.gate_proj", HP_SPLIT_COLUMNS, NULL);
    hp_parallel_split(c, model, "*.up_proj", HP_SPLIT_COLUMNS, NULL);
}

/* qkv_proj is blocks of the keys' size, of which the queries fill all but two. */
static void split_fused(hp_ctx *c, const decoder_settings *s, hp_module *model) {
    hp_parallel_split_options qkv = {sizeof qkv, .blocks = s->heads / s->kv_heads + 2,
                                     .heads = s->kv_heads > 1 ? s->kv_heads : 0};
    hp_parallel_split_options gate_up = {sizeof gate_up, .blocks = 2};
    hp_parallel_split(c, model, "*.qkv_proj", HP_SPLIT_COLUMNS, &qkv);
    hp_parallel_split(c, model, "*.gate_up_proj", HP_SPLIT_COLUMNS, &gate_up);
}

hp_status decoder_split(hp_ctx *c, const decoder_settings *s, hp_module *model) {
    hp_parallel_split(c, model, "*.embed_tokens", HP_SPLIT_VOCABULARY, NULL);
    split_norms(c, s, model);
    (s->is_fused ? split_fused : split_separate)(c, s, model);
    hp_parallel_split(c, model, "*.o_proj", HP_SPLIT_ROWS, NULL);
    hp_parallel_split(c, model, "*.down_proj", HP_SPLIT_ROWS, NULL);
    return hp_parallel_split(c, model, "lm_head", HP_SPLIT_COLUMNS, NULL);
}
