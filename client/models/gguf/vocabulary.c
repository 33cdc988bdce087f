/* Lists a tokenizer's tokens for llama.cpp, as one of its two kinds: "gpt2" for a byte-level BPE,
 * and "llama" for one over characters. */
#include "models/gguf/vocabulary.h"

#include <inttypes.h>
#include <string.h>

#include "models/gguf/byte_level_name.h"
#include "models/gguf/sentencepiece.h"
#include "tokenizer/byte_level.h"

typedef enum gguf_token_type {
    GGUF_TOKEN_NORMAL = 1,
    GGUF_TOKEN_CONTROL = 3,
    GGUF_TOKEN_USER_DEFINED = 4,
    GGUF_TOKEN_UNUSED = 5,
    GGUF_TOKEN_BYTE = 6
} gguf_token_type;

/* The text and type of each of the model's embeddings. */
typedef struct gguf_tokens {
    const hp_tokenizer *tokenizer;
    int32_t count;
    spelling *texts;
    int32_t *types;
    text_buffer alphabet; /* the texts of a tokenizer whose tokens are bytes */
} gguf_tokens;

/* Added tokens past the model's vocab_size are left out, as it has no embedding for them. */
static void set_token(gguf_tokens *self, int32_t id, spelling text, gguf_token_type type) {
    if (id >= self->count || text.length == 0)
        return;
    const bpe *model = &self->tokenizer->model;
    int byte = vocabulary_parse_byte(text);
    self->texts[id] = text;
    self->types[id] = (int32_t)(byte >= 0 && model->fallback[byte] == id ? GGUF_TOKEN_BYTE : type);
}

static void list_bytes(hp_ctx *c, gguf_tokens *self) {
    text_buffer *all = &self->alphabet;
    text_buffer_reserve(c, all, (size_t)BYTE_LEVEL_GROWTH * BYTE_VALUES);
    for (int byte = 0; byte < BYTE_VALUES && ctx_ok(c); byte++) {
        size_t start = all->length;
        byte_level_encode(c, &(char){(char)byte}, 1, all);
        set_token(self, byte,
                  (spelling){.bytes = all->bytes + start, .length = all->length - start},
                  GGUF_TOKEN_NORMAL);
    }
}

/* llama.cpp prints a user-defined token as it is written. So those that merges make of spaces, as
 * in Gemma, have to stay normal. */
static bool is_made_of_spaces(const hp_tokenizer *tokenizer, const added_token *token) {
    return !tokenizer->model.is_byte_level && tokenizer_is_blank(tokenizer, token->id) &&
           strstr(token->text.bytes, METASPACE) &&
           vocabulary_find(&tokenizer->model.vocab, token->text.bytes, token->text.length) !=
               NO_TOKEN;
}

static void list_tokens(gguf_tokens *self) {
    const bpe_vocabulary *vocab = &self->tokenizer->model.vocab;
    const added_tokens *added = &self->tokenizer->added;
    for (size_t i = 0; i < vocab->count; i++)
        set_token(self, vocab->entries[i].id, vocabulary_text(vocab, i), GGUF_TOKEN_NORMAL);
    for (size_t i = 0; i < added->count; i++) {
        const added_token *token = &added->items[i];
        if (!is_made_of_spaces(self->tokenizer, token))
            set_token(self, token->id, token->text,
                      token->is_special ? GGUF_TOKEN_CONTROL : GGUF_TOKEN_USER_DEFINED);
    }
}

/* llama.cpp wants a distinct text for each embedding, also for those that have no token. */
static void add_tokens(gguf_tokens *self, gguf_header *header) {
    gguf_begin_text_array(header, "tokenizer.ggml.tokens", (size_t)self->count);
    for (int32_t id = 0; id < self->count; id++) {
        if (self->texts[id].bytes) {
            gguf_append_text(header, self->texts[id].bytes, self->texts[id].length);
            continue;
        }
        phrase padding = phrase_format("[PAD%" PRId32 "]", id);
        gguf_append_text(header, padding.text, strlen(padding.text));
        self->types[id] = GGUF_TOKEN_UNUSED;
    }
    gguf_add_int32_array(header, "tokenizer.ggml.token_type", self->types, (size_t)self->count);
}

static void add_text_of(hp_ctx *c, const gguf_tokens *self, int32_t id, text_buffer *out) {
    if (id < self->count && self->texts[id].bytes)
        text_buffer_add(c, out, self->texts[id].bytes, self->texts[id].length);
}

static void add_merges(hp_ctx *c, const gguf_tokens *self, gguf_header *header) {
    size_t count;
    bpe_merge *merges = merges_list(c, &self->tokenizer->model.merges, &count);
    text_buffer pair = {0};
    gguf_begin_text_array(header, "tokenizer.ggml.merges", count);
    for (size_t i = 0; i < count && ctx_ok(c); i++) {
        pair.length = 0;
        add_text_of(c, self, merges[i].left, &pair);
        text_buffer_add(c, &pair, " ", 1);
        add_text_of(c, self, merges[i].right, &pair);
        if (ctx_ok(c))
            gguf_append_text(header, pair.bytes, pair.length);
    }
    memory_free(c, pair.bytes);
    memory_free(c, merges);
}

/* ---- White space around added tokens ---- */

/* GGUF has no key for rstrip. But in a model named Phi-3 llama.cpp sets it for PHI3_END and every
 * added token but these, and fails if one of the four is missing. */
static const char *const PHI3_UNSTRIPPED[] = {"<unk>", "<s>", "<|endoftext|>"};
static const char PHI3_END[] = "</s>";

static bool has_token(const gguf_tokens *self, const char *text) {
    int32_t id = added_tokens_id_of(&self->tokenizer->added, text);
    return id != NO_TOKEN && id < self->count;
}

static bool is_like_phi3(const gguf_tokens *self) {
    bool is_like = false;
    for (size_t i = 0; i < self->tokenizer->added.count; i++)
        is_like |= self->tokenizer->added.items[i].strips_right;
    for (size_t i = 0; i < COUNT_OF(PHI3_UNSTRIPPED); i++)
        is_like = is_like && has_token(self, PHI3_UNSTRIPPED[i]);
    return is_like && has_token(self, PHI3_END);
}

static bool strips_in_phi3(const added_token *token) {
    for (size_t i = 0; i < COUNT_OF(PHI3_UNSTRIPPED); i++)
        if (strcmp(token->text.bytes, PHI3_UNSTRIPPED[i]) == 0)
            return false;
    return true;
}

/* A normalizer that prepends a space does so to a normalized token too. */
static void describe_stripping(hp_ctx *c, const gguf_tokens *self, gguf_header *header) {
    const hp_tokenizer *tokenizer = self->tokenizer;
    bool is_phi3 = is_like_phi3(self);
    if (is_phi3)
        gguf_add_text(header, "general.name", "Phi-3");
    for (size_t i = 0; i < tokenizer->added.count; i++) {
        const added_token *token = &tokenizer->added.items[i];
        bool takes_space = token->strips_left ||
                           (token->is_normalized && normalizer_prepends(&tokenizer->normalizer));
        if (takes_space || token->strips_right != (is_phi3 && strips_in_phi3(token))) {
            ctx_warn(c,
                     "llama.cpp gives other tokens where there is white space next to %s, as GGUF "
                     "has no lstrip, rstrip or normalized",
                     token->text.bytes);
            return;
        }
    }
}

/* ---- The whole ---- */

static bool describe_kind(hp_ctx *c, const hp_tokenizer *tokenizer, const char *folder,
                          gguf_header *header) {
    if (!tokenizer_is_over_bytes(tokenizer)) {
        gguf_add_text(header, "tokenizer.ggml.model", "llama");
        return gguf_sentencepiece_check(c, tokenizer, folder);
    }
    const char *name = gguf_byte_level_name(c, tokenizer, folder);
    if (!name)
        return false;
    gguf_add_text(header, "tokenizer.ggml.model", "gpt2");
    gguf_add_text(header, "tokenizer.ggml.pre", name);
    return true;
}

bool gguf_vocabulary_describe(hp_ctx *c, const hp_tokenizer *tokenizer, int32_t vocab_size,
                              const char *folder, gguf_header *header) {
    if (!describe_kind(c, tokenizer, folder, header))
        return false;
    if (tokenizer->splits_special)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: llama.cpp would give other tokens, as it has no split_special_tokens; "
                        "turn that off in tokenizer_config.json",
                        folder);
    gguf_tokens self = {.tokenizer = tokenizer, .count = vocab_size};
    self.texts = memory_array(c, (size_t)vocab_size, sizeof *self.texts);
    self.types = memory_array(c, (size_t)vocab_size, sizeof *self.types);
    if (self.texts && self.types) {
        if (tokenizer->info.takes_bytes)
            list_bytes(c, &self);
        list_tokens(&self);
        add_tokens(&self, header);
        if (tokenizer_is_over_bytes(tokenizer))
            add_merges(c, &self, header);
        else
            gguf_sentencepiece_describe(c, tokenizer, vocab_size, header);
        describe_stripping(c, &self, header);
    }
    memory_free(c, self.alphabet.bytes);
    memory_free(c, self.types);
    memory_free(c, self.texts);
    return ctx_ok(c);
}
