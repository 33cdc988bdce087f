/* Sends text through a tokenizer's steps: cuts out the added tokens, normalizes the rest, splits it
 * into words and applies BPE to each. It also answers questions about single tokens. */
#include "tokenizer/tokenizer.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/sized.h"
#include "tensor/tensor.h"

/* ---- Encoding ---- */

typedef struct encode_call {
    hp_tokenizer *tokenizer;
    token_list *out;
} encode_call;

static bool encode_word(hp_ctx *c, void *user, text_piece word) {
    const encode_call *self = user;
    return bpe_encode(c, &self->tokenizer->model, word.bytes, word.length, self->out);
}

static bool encode_words(hp_ctx *c, void *user, text_piece text) {
    const encode_call *self = user;
    return pre_tokenizer_split(c, &self->tokenizer->pre_tokenizer, text, encode_word, user);
}

static bool cut_out_added(hp_ctx *c, encode_call *self, added_pass pass, text_piece text,
                          word_visitor *encode_rest) {
    added_search search = {.matcher = &self->tokenizer->matchers[pass], .text = text};
    for (;;) {
        added_match found = added_search_next(&search);
        if (!encode_rest(c, self, found.before))
            return false;
        if (!found.token)
            return true;
        if (!token_list_add(c, self->out, &found.token->id, 1))
            return false;
    }
}

static bool normalize_and_encode(hp_ctx *c, void *user, text_piece text) {
    encode_call *self = user;
    char *memory;
    if (normalizer_apply(c, &self->tokenizer->normalizer, &text, &memory))
        cut_out_added(c, self, AFTER_NORMALIZING, text, encode_words);
    memory_free(c, memory);
    return ctx_ok(c);
}

bool tokenizer_check_usable(hp_ctx *c, const hp_tokenizer *self, const int32_t *tokens,
                            size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < self->usable_count)
            continue;
        spelling text = self->decoder.spellings[tokens[i]];
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "the token %.*s is needed and has the id %" PRId32
                        ", but the model's vocab_size is %" PRId32
                        "; make room for it with resize_token_embeddings",
                        (int)text.length, text.bytes, tokens[i], self->usable_count);
    }
    return true;
}

static bool encode_with_bpe(hp_ctx *c, hp_tokenizer *self, text_piece text, token_list *out) {
    size_t before = out->count;
    encode_call how = {.tokenizer = self, .out = out};
    return cut_out_added(c, &how, BEFORE_NORMALIZING, text, normalize_and_encode) &&
           (out->count == before ||
            tokenizer_check_usable(c, self, out->items + before, out->count - before));
}

bool tokenizer_encode_piece(hp_ctx *c, hp_tokenizer *self, text_piece text, token_list *out) {
    if (!self->info.takes_bytes)
        return encode_with_bpe(c, self, text, out);
    if (!token_list_reserve(c, out, text.length))
        return false;
    for (size_t i = 0; i < text.length; i++)
        out->items[out->count++] = (uint8_t)text.bytes[i];
    return true;
}

bool tokenizer_encode(hp_ctx *c, hp_tokenizer *self, const char *text, size_t length,
                      token_list *out) {
    text_piece whole = {.bytes = text, .length = length, .origin = ORIGIN_TEXT};
    return tokenizer_encode_piece(c, self, whole, out);
}

prepend_scheme tokenizer_prepend_scheme(const hp_tokenizer *self) {
    if (normalizer_prepends(&self->normalizer))
        return PREPEND_ALWAYS;
    for (int i = 0; i < self->pre_tokenizer.count; i++)
        if (self->pre_tokenizer.steps[i].is_metaspace)
            return self->pre_tokenizer.steps[i].scheme;
    return PREPEND_NEVER;
}

static bool check_text(hp_ctx *c, const hp_tokenizer *self, const char *text, int64_t length) {
    if (length < 0 || length > (int64_t)TEXT_READER_LIMIT)
        return REJECT(c, "a text to encode has 0 to %s, not %" PRId64 " bytes",
                      phrase_bytes(TEXT_READER_LIMIT).text, length);
    size_t valid =
        self->info.takes_bytes ? (size_t)length : utf8_valid_length(text, (size_t)length);
    return valid == (size_t)length ||
           REJECT(c, "the text to encode is not UTF-8 at byte %zu", valid);
}

hp_tensor hp_tokenizer_encode(hp_ctx *c, hp_tokenizer *self, const char *text, int64_t length,
                              const hp_tokenizer_encode_options *given) {
    hp_tokenizer_encode_options options;
    if (!SIZED_READ(c, &options, given, "hp_tokenizer_encode_options") ||
        !ctx_require(c, self, "the tokenizer") || !ctx_require(c, text, "the text") ||
        !check_text(c, self, text, length))
        return POISON;
    token_list found = {0};
    tensor *tokens = NULL;
    if (token_list_add(c, &found, self->prefix.items, options.is_bare ? 0 : self->prefix.count) &&
        tokenizer_encode(c, self, text, (size_t)length, &found) &&
        token_list_add(c, &found, self->suffix.items, options.is_bare ? 0 : self->suffix.count))
        tokens = tensor_create(c, HP_INT64, &(shape){.rank = 1, .sizes = {(int64_t)found.count}});
    for (size_t i = 0; tokens && i < found.count; i++)
        ((int64_t *)tensor_host_data(c, tokens))[i] = found.items[i];
    memory_free(c, found.items);
    return scope_adopt(c, tokens);
}

/* ---- Single tokens ---- */

static spelling spell(const hp_tokenizer *self, int64_t token) {
    bool is_known =
        self && token >= 0 && token < self->info.vocabulary && self->decoder.spellings[token].bytes;
    return is_known ? self->decoder.spellings[token] : (spelling){.bytes = ""};
}

/* How many of a token's first `most` bytes are a leading run of characters of `set`. */
static size_t count_leading(spelling text, const char *set, size_t most) {
    size_t count = 0;
    while (count < most && count < text.length && text.bytes[count] &&
           strchr(set, text.bytes[count]))
        count++;
    return count;
}

const char *hp_tokenizer_spell(const hp_tokenizer *self, int64_t token, int64_t *length) {
    spelling found = spell(self, token);
    if (length)
        *length = (int64_t)found.length;
    return found.bytes;
}

const char *hp_tokenizer_spell_first(const hp_tokenizer *self, int64_t token, int64_t *length) {
    spelling found = spell(self, token);
    size_t stripped = self ? count_leading(found, " ", self->decoder.stripped) : 0;
    if (length)
        *length = (int64_t)(found.length - stripped);
    return found.bytes + stripped;
}

bool tokenizer_is_blank(const hp_tokenizer *self, int32_t token) {
    spelling found = spell(self, token);
    return count_leading(found, " \t\r\n", found.length) == found.length;
}

static bool ends_with(const char *text, spelling ending) {
    size_t length = strlen(text);
    return ending.length > 0 && length >= ending.length &&
           memcmp(text + length - ending.length, ending.bytes, ending.length) == 0;
}

int64_t hp_tokenizer_find_ending(const hp_tokenizer *self, const char *text) {
    if (!self || !text || self->info.takes_bytes)
        return NO_TOKEN;
    const added_token *longest = NULL;
    for (size_t i = 0; i < self->added.count; i++) {
        const added_token *each = &self->added.items[i];
        if (each->id < self->usable_count && ends_with(text, each->text) &&
            (!longest || each->text.length > longest->text.length))
            longest = each;
    }
    if (longest)
        return longest->id;
    return ends_with(text, spell(self, self->info.end_token)) ? self->info.end_token : NO_TOKEN;
}

bool hp_tokenizer_stops_at(const hp_tokenizer *self, int64_t token) {
    if (!self || self->info.takes_bytes)
        return false;
    for (size_t i = 0; i < self->stop_tokens.count; i++)
        if (self->stop_tokens.items[i] == token)
            return true;
    return token >= 0 && token == self->info.end_token;
}

/* ---- Files ---- */

static const char *const FILES[] = {"tokenizer.json",
                                    "vocab.json",
                                    "merges.txt",
                                    "tokenizer.model",
                                    "tekken.json",
                                    "vocab.txt",
                                    "added_tokens.json",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json"};

bool tokenizer_owns_file(const char *name) {
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        if (strcmp(name, FILES[i]) == 0)
            return true;
    return false;
}

const char *hp_tokenizer_find_file(const char *folder) {
    for (size_t i = 0; folder && i < COUNT_OF(FILES); i++)
        if (path_exists(path_in(folder, FILES[i]).text))
            return FILES[i];
    return NULL;
}
