/* Chooses a folder's tokenizer class as AutoTokenizer does, and applies the settings by which
 * LlamaTokenizer changes the steps of tokenizer.json. */
#include "tokenizer/tokenizer_class.h"

#include <string.h>

#define END_OF_TEXT "<|endoftext|>"

static const tokenizer_class CLASSES[] = {
    {.name = "GPT2Tokenizer",
     .defaults = {[ROLE_BOS] = END_OF_TEXT, [ROLE_EOS] = END_OF_TEXT, [ROLE_UNK] = END_OF_TEXT},
     .refuses_prefix_space = true},
    {.name = "Qwen2Tokenizer",
     .defaults = {[ROLE_EOS] = END_OF_TEXT, [ROLE_UNK] = END_OF_TEXT, [ROLE_PAD] = END_OF_TEXT},
     .resets_all = true,
     .refuses_prefix_space = true},
    {.name = "LlamaTokenizer",
     .defaults = {[ROLE_BOS] = "<s>", [ROLE_EOS] = "</s>", [ROLE_UNK] = "<unk>"},
     .sets_prefix_space = true},
    {.name = "GemmaTokenizer",
     .defaults = {[ROLE_BOS] = "<bos>",
                  [ROLE_EOS] = "<eos>",
                  [ROLE_UNK] = "<unk>",
                  [ROLE_PAD] = "<pad>",
                  [ROLE_MASK] = "<mask>"}},
};

/* The class of a model_type; "" takes tokenizer.json as it is. */
static const struct {
    const char *model_type;
    const char *name;
    bool is_forced; /* whichever class the files name */
} USUAL_CLASSES[] = {
    {.model_type = "gpt2", .name = "GPT2Tokenizer"},
    {.model_type = "qwen2", .name = "Qwen2Tokenizer", .is_forced = true},
    {.model_type = "qwen3", .name = "Qwen2Tokenizer"},
    {.model_type = "gemma2", .name = "GemmaTokenizer"},
    {.model_type = "gemma3", .name = "GemmaTokenizer"},
    {.model_type = "gemma3_text", .name = "GemmaTokenizer"},
    {.model_type = "mistral", .name = "", .is_forced = true},
    {.model_type = "ministral", .name = "", .is_forced = true},
    {.model_type = "phi3", .name = "", .is_forced = true},
    {.model_type = "olmo2", .name = "", .is_forced = true},
    {.model_type = "granite", .name = "", .is_forced = true},
};

const tokenizer_class *tokenizer_class_find(const config *model, const config *settings) {
    const char *type = config_text(model, "model_type", "");
    const char *name =
        config_text(settings, "tokenizer_class", config_text(model, "tokenizer_class", NULL));
    for (size_t i = 0; i < COUNT_OF(USUAL_CLASSES); i++)
        if (strcmp(type, USUAL_CLASSES[i].model_type) == 0 && (!name || USUAL_CLASSES[i].is_forced))
            name = USUAL_CLASSES[i].name;
    for (size_t i = 0; name && i < COUNT_OF(CLASSES); i++)
        if (strstr(name, CLASSES[i].name) == name) /* it may end in "Fast" */
            return &CLASSES[i];
    return NULL;
}

/* `transformers` 4 builds the steps anew only if add_prefix_space is given. Version 5 always does,
 * and so departs from how models such as TinyLlama were trained; there the file counts. */
static prepend_scheme choose_scheme(const config *settings, prepend_scheme of_file) {
    if (!config_has(settings, "add_prefix_space"))
        return of_file;
    if (!config_switch(settings, "add_prefix_space", true))
        return PREPEND_NEVER;
    return config_switch(settings, "legacy", of_file == PREPEND_ALWAYS) ? PREPEND_ALWAYS
                                                                        : PREPEND_FIRST;
}

bool tokenizer_class_apply(const tokenizer_class *self, const config *settings,
                           hp_tokenizer *tokenizer) {
    if (self && self->refuses_prefix_space)
        return config_refuse_switch(settings, "add_prefix_space");
    prepend_scheme of_file = tokenizer_prepend_scheme(tokenizer);
    prepend_scheme wanted =
        self && self->sets_prefix_space ? choose_scheme(settings, of_file) : of_file;
    if (wanted == of_file)
        return ctx_ok(settings->c);
    normalizer_clear(settings->c, &tokenizer->normalizer);
    pre_tokenizer_clear(&tokenizer->pre_tokenizer);
    tokenizer->has_class_steps = true;
    return pre_tokenizer_add_metaspace(&tokenizer->pre_tokenizer, settings, wanted);
}
