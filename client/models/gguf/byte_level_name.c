/* llama.cpp knows pre-tokenizers only by name. A wrong name gives other tokens without any error,
 * so one is chosen only if its patterns are the same. */
#include "models/gguf/byte_level_name.h"

/* A value of tokenizer.ggml.pre, and what it stands for. */
typedef struct named_pre_tokenizer {
    const char *name;
    bool ignores_merges;
    const char *patterns[PRE_TOKENIZER_MAX_STEPS + 1];
} named_pre_tokenizer;

static const named_pre_tokenizer PRE_TOKENIZERS[] = {
    {"gpt-2", false, {GPT2_PATTERN}},
    {"smollm", false, {"\\p{N}", GPT2_PATTERN}},
    {"llama-bpe", true, {CL100K_PATTERN("\\p{N}{1,3}")}},
    {"dbrx", false, {CL100K_PATTERN("\\p{N}{1,3}")}},
    {"qwen2", false, {CL100K_PATTERN("\\p{N}")}},
    {"tekken", true, {TEKKEN_PATTERN}},
    {"deepseek-coder",
     false,
     {"[\r\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
      "\\p{N}"}},
};

static bool isolates(const pre_tokenizer_step *step) {
    return !step->is_metaspace && step->behavior == SPLIT_ISOLATED;
}

static bool has_patterns(const pre_tokenizer *own, const char *const *patterns) {
    for (int i = 0; i < own->count; i++)
        if (!patterns[i] || !isolates(&own->steps[i]) ||
            !regex_equals(&own->steps[i].pattern, patterns[i], false))
            return false;
    return !patterns[own->count];
}

/* Without merges, as with bytes, it does not matter where words end. NULL if there is no name. */
static const char *name_pre_tokenizer(const hp_tokenizer *tokenizer) {
    for (size_t i = 0; i < COUNT_OF(PRE_TOKENIZERS); i++)
        if (tokenizer->info.takes_bytes ||
            (PRE_TOKENIZERS[i].ignores_merges == tokenizer->model.ignores_merges &&
             has_patterns(&tokenizer->pre_tokenizer, PRE_TOKENIZERS[i].patterns)))
            return PRE_TOKENIZERS[i].name;
    return NULL;
}

static void refuse_pre_tokenizer(hp_ctx *c, const hp_tokenizer *tokenizer, const char *folder) {
    const pre_tokenizer *own = &tokenizer->pre_tokenizer;
    char patterns[FAILURE_SIZE / 2] = "";
    for (int i = 0; i < own->count; i++)
        text_append(patterns, sizeof patterns, "%s%s%s", i > 0 ? ", then by " : "",
                    own->steps[i].pattern.text, isolates(&own->steps[i]) ? "" : " (not Isolated)");
    phrase known = {""};
    for (size_t i = 0; i < COUNT_OF(PRE_TOKENIZERS); i++)
        text_append(known.text, sizeof known.text, "%s%s", i > 0 ? ", " : "",
                    PRE_TOKENIZERS[i].name);
    ctx_set_error(c, HP_ERROR_FILE,
                  "%s: llama.cpp would give other tokens, as none of its pre-tokenizers %s "
                  "equals that of tokenizer.json, which %s ignore_merges and splits by %s",
                  folder, known.text, tokenizer->model.ignores_merges ? "sets" : "does not set",
                  own->count > 0 ? patterns : "nothing");
}

const char *gguf_byte_level_name(hp_ctx *c, const hp_tokenizer *tokenizer, const char *folder) {
    for (int i = 0; i < tokenizer->normalizer.count; i++)
        if (tokenizer->normalizer.steps[i].type != NORMALIZER_NFC)
            ctx_set_error(c, HP_ERROR_FILE,
                          "%s: llama.cpp would give other tokens, as it has no equal of the "
                          "normalizer of tokenizer.json",
                          folder);
    const char *name = name_pre_tokenizer(tokenizer);
    if (!name)
        refuse_pre_tokenizer(c, tokenizer, folder);
    return ctx_ok(c) ? name : NULL;
}
