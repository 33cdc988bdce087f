/* Describes a byte-level BPE to llama.cpp, which knows pre-tokenizers only by name. A wrong name
 * gives other tokens without any error, so one is chosen only if its patterns are the same. */
#include "models/gguf/vocabulary.h"

#include <inttypes.h>
#include <string.h>

#include "tokenizer/vocabulary.h"

typedef enum gguf_token_type {
    GGUF_TOKEN_NORMAL = 1,
    GGUF_TOKEN_CONTROL = 3,
    GGUF_TOKEN_USER_DEFINED = 4,
    GGUF_TOKEN_UNUSED = 5
} gguf_token_type;

/* A value of tokenizer.ggml.pre, and what it stands for. */
typedef struct named_pre_tokenizer {
    const char *name;
    bool ignores_merges;
    const char *patterns[PRE_TOKENIZER_MAX_PATTERNS + 1];
} named_pre_tokenizer;

static const named_pre_tokenizer PRE_TOKENIZERS[] = {
    {"gpt-2", false, {GPT2_PATTERN}},
    {"smollm", false, {"\\p{N}", GPT2_PATTERN}},
    {"llama-bpe", true, {CL100K_PATTERN("\\p{N}{1,3}")}},
    {"dbrx", false, {CL100K_PATTERN("\\p{N}{1,3}")}},
    {"qwen2", false, {CL100K_PATTERN("\\p{N}")}},
    {"deepseek-coder",
     false,
     {"[\r\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
      "\\p{N}"}},
};

static bool has_patterns(const pre_tokenizer *own, const char *const *patterns) {
    for (int i = 0; i < own->count; i++)
        if (!patterns[i] || !own->texts[i] || strcmp(patterns[i], own->texts[i]) != 0)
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

static bool refuse_pre_tokenizer(hp_ctx *c, const hp_tokenizer *tokenizer, const char *folder) {
    const pre_tokenizer *own = &tokenizer->pre_tokenizer;
    char patterns[FAILURE_SIZE / 2] = "";
    for (int i = 0; i < own->count; i++)
        text_append(patterns, sizeof patterns, "%s%s", i > 0 ? ", then by " : "",
                    own->texts[i] ? own->texts[i] : "a String");
    phrase known = {""};
    for (size_t i = 0; i < COUNT_OF(PRE_TOKENIZERS); i++)
        text_append(known.text, sizeof known.text, "%s%s", i > 0 ? ", " : "",
                    PRE_TOKENIZERS[i].name);
    return CTX_FAIL(c, HP_ERROR_FILE,
                    "%s: llama.cpp would give other tokens, as none of its pre-tokenizers %s "
                    "equals that of tokenizer.json, which %s ignore_merges and splits by %s",
                    folder, known.text, tokenizer->model.ignores_merges ? "sets" : "does not set",
                    own->count > 0 ? patterns : "nothing");
}

/* Appends `first`, and unless it is NULL a space and `second`, in the byte-level alphabet. */
static void append_written(hp_ctx *c, gguf_header *header, const spelling *first,
                           const spelling *second) {
    size_t bytes = first->length + (second ? second->length : 0);
    char *text = memory_allocate(c, bytes * VOCABULARY_WRITTEN_GROWTH + 1);
    if (!text)
        return;
    size_t length = vocabulary_write_word(*first, text);
    if (second) {
        text[length++] = ' ';
        length += vocabulary_write_word(*second, text + length);
    }
    gguf_append_text(header, text, length);
    memory_free(c, text);
}

/* Appends a token's text, and gives its type. llama.cpp wants a distinct text for each embedding,
 * also for those that have no token. */
static gguf_token_type append_token(hp_ctx *c, const hp_tokenizer *tokenizer, int32_t id,
                                    const added_token *added, gguf_header *header) {
    const bpe *model = &tokenizer->model;
    if (added) {
        gguf_append_text(header, added->text.bytes, added->text.length);
        return added->is_special ? GGUF_TOKEN_CONTROL : GGUF_TOKEN_USER_DEFINED;
    }
    if (id >= model->token_count || model->spellings[id].length == 0) {
        phrase padding = phrase_format("[PAD%" PRId32 "]", id);
        gguf_append_text(header, padding.text, strlen(padding.text));
        return GGUF_TOKEN_UNUSED;
    }
    if (tokenizer->info.takes_bytes || bpe_is_word(model, id))
        append_written(c, header, &model->spellings[id], NULL);
    else
        gguf_append_text(header, model->spellings[id].bytes, model->spellings[id].length);
    return GGUF_TOKEN_NORMAL;
}

/* Added tokens past `vocab_size` are left out, as the model has no embedding for them. */
static void add_tokens(hp_ctx *c, const hp_tokenizer *tokenizer, int32_t vocab_size,
                       gguf_header *header) {
    int32_t *types = memory_array(c, (size_t)vocab_size, sizeof *types);
    const added_token **added = memory_array(c, (size_t)vocab_size, sizeof(const added_token *));
    if (types && added) {
        for (size_t i = 0; i < tokenizer->added.count; i++)
            if (tokenizer->added.items[i].id < vocab_size)
                added[tokenizer->added.items[i].id] = &tokenizer->added.items[i];
        gguf_begin_text_array(header, "tokenizer.ggml.tokens", (size_t)vocab_size);
        for (int32_t id = 0; id < vocab_size && ctx_ok(c); id++)
            types[id] = (int32_t)append_token(c, tokenizer, id, added[id], header);
        gguf_add_int32_array(header, "tokenizer.ggml.token_type", types, (size_t)vocab_size);
    }
    memory_free(c, added);
    memory_free(c, types);
}

static void add_merges(hp_ctx *c, const bpe *model, gguf_header *header) {
    size_t count;
    bpe_pair *pairs = bpe_list_merges(c, model, &count);
    gguf_begin_text_array(header, "tokenizer.ggml.merges", count);
    for (size_t i = 0; i < count && ctx_ok(c); i++)
        append_written(c, header, &model->spellings[pairs[i].left],
                       &model->spellings[pairs[i].right]);
    memory_free(c, pairs);
}

bool gguf_vocabulary_describe(hp_ctx *c, const hp_tokenizer *tokenizer, int32_t vocab_size,
                              const char *folder, gguf_header *header) {
    const char *name = name_pre_tokenizer(tokenizer);
    if (!name)
        return refuse_pre_tokenizer(c, tokenizer, folder);
    if (tokenizer->splits_special)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: llama.cpp would give other tokens, as it has no split_special_tokens; "
                        "turn that off in tokenizer_config.json",
                        folder);
    gguf_add_text(header, "tokenizer.ggml.model", "gpt2");
    gguf_add_text(header, "tokenizer.ggml.pre", name);
    add_tokens(c, tokenizer, vocab_size, header);
    add_merges(c, &tokenizer->model, header);
    return ctx_ok(c);
}
