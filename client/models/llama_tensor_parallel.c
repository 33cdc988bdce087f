/* How tensor parallelism divides Llama. */
#include "hp/parallel.h"
#include "models/llama.h"

hp_status llama_split(hp_ctx *c, const llama_settings *settings, hp_module *model) {
    hp_parallel_split_options query_heads = {sizeof query_heads, .heads = settings->heads};
    hp_parallel_split_options kv_heads = {sizeof kv_heads, .heads = settings->kv_heads};
    hp_parallel_split(c, model, "model.embed_tokens", HP_SPLIT_VOCABULARY, NULL);
    hp_parallel_split(c, model, "*norm", HP_SPLIT_SEQUENCE, NULL);
    hp_parallel_split(c, model, "*.q_proj", HP_SPLIT_COLUMNS, &query_heads);
    hp_parallel_split(c, model, "*.[kv]_proj", HP_SPLIT_COLUMNS, &kv_heads);
    hp_parallel_split(c, model, "*.o_proj", HP_SPLIT_ROWS, NULL);
    hp_parallel_split(c, model, "*.gate_proj", HP_SPLIT_COLUMNS, NULL);
    hp_parallel_split(c, model, "*.up_proj", HP_SPLIT_COLUMNS, NULL);
    hp_parallel_split(c, model, "*.down_proj", HP_SPLIT_ROWS, NULL);
    return hp_parallel_split(c, model, "lm_head", HP_SPLIT_COLUMNS, NULL);
}
