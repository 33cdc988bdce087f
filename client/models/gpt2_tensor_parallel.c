/* How tensor parallelism divides GPT-2. */
#include "hp/parallel.h"
#include "models/gpt2.h"

hp_status gpt2_split(hp_ctx *c, const gpt2_settings *settings, hp_module *model) {
    hp_parallel_split_options fused_heads = {sizeof fused_heads, .blocks = 3,
                                             .heads = settings->heads};
    hp_parallel_split(c, model, "transformer.wte", HP_SPLIT_VOCABULARY, NULL);
    hp_parallel_split(c, model, "*.ln_[12f]", HP_SPLIT_SEQUENCE, NULL);
    hp_parallel_split(c, model, "*.c_attn", HP_SPLIT_COLUMNS, &fused_heads);
    hp_parallel_split(c, model, "*.c_fc", HP_SPLIT_COLUMNS, NULL);
    hp_parallel_split(c, model, "*.c_proj", HP_SPLIT_ROWS, NULL);
    return hp_parallel_split(c, model, "lm_head", HP_SPLIT_COLUMNS, NULL);
}
