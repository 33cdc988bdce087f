/* Encodes text: cuts out the added tokens, normalizes the rest, splits it into words and applies
 * BPE to each. */
#include "tokenizer/tokenizer.h"

#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>

#include "io/text_reader.h"
#include "runtime/sized.h"
#include "tensor/tensor.h"
#include "tokenizer/nfc.h"

/* A cut is tried by encoding TRIED_BYTES, and as many as the longest added token has, on each side.
 */
enum { TRIED_BYTES = 64, MOST_TRIES = 64 };

typedef struct encode_call {
    hp_tokenizer *tokenizer;
    token_list *out;
} encode_call;

static bool encode_word(hp_ctx *c, void *user, const char *word, size_t length) {
    const encode_call *self = user;
    return bpe_encode(c, &self->tokenizer->model, word, length, self->out);
}

static bool encode_words(hp_ctx *c, void *user, const char *text, size_t length) {
    const encode_call *self = user;
    return pre_tokenizer_split(c, &self->tokenizer->pre_tokenizer, text, length, encode_word, user);
}

static bool cut_out_added(hp_ctx *c, encode_call *self, added_pass pass, const char *text,
                          size_t length, word_visitor *encode_rest) {
    const added_matcher *matcher = &self->tokenizer->matchers[pass];
    size_t start = 0;
    for (size_t at = 0; at < length;) {
        const added_token *token = matcher->is_first_byte[(uint8_t)text[at]]
                                       ? added_matcher_match(matcher, text + at, length - at)
                                       : NULL;
        if (token && !(token->is_special && self->tokenizer->splits_special)) {
            if (!encode_rest(c, self, text + start, at - start) ||
                !token_list_add(c, self->out, &token->id, 1))
                return false;
            start = at + token->text.length;
        }
        at += token ? token->text.length : 1;
    }
    return encode_rest(c, self, text + start, length - start);
}

static bool normalize_and_encode(hp_ctx *c, void *user, const char *text, size_t length) {
    encode_call *self = user;
    if (!self->tokenizer->normalizes || length == 0)
        return cut_out_added(c, self, AFTER_NORMALIZING, text, length, encode_words);
    size_t normal_length;
    char *normal = nfc_normalize(c, text, length, &normal_length);
    if (normal)
        cut_out_added(c, self, AFTER_NORMALIZING, normal, normal_length, encode_words);
    memory_free(c, normal);
    return ctx_ok(c);
}

bool tokenizer_check_usable(hp_ctx *c, const hp_tokenizer *self, const int32_t *tokens,
                            size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < self->usable_count)
            continue;
        spelling text = self->model.spellings[tokens[i]];
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "the token %.*s is needed and has the id %" PRId32
                        ", but the model's vocab_size is %" PRId32
                        "; make room for it with resize_token_embeddings",
                        (int)text.length, text.bytes, tokens[i], self->usable_count);
    }
    return true;
}

static bool encode_with_bpe(hp_ctx *c, hp_tokenizer *self, const char *text, size_t length,
                            token_list *out) {
    size_t before = out->count;
    encode_call how = {.tokenizer = self, .out = out};
    return cut_out_added(c, &how, BEFORE_NORMALIZING, text, length, normalize_and_encode) &&
           (out->count == before ||
            tokenizer_check_usable(c, self, out->items + before, out->count - before));
}

bool tokenizer_encode(hp_ctx *c, hp_tokenizer *self, const char *text, size_t length,
                      token_list *out) {
    if (!self->info.takes_bytes)
        return encode_with_bpe(c, self, text, length, out);
    if (!token_list_reserve(c, out, length))
        return false;
    for (size_t i = 0; i < length; i++)
        out->items[out->count++] = (uint8_t)text[i];
    return true;
}

static size_t start_of_character(const char *text, size_t at) {
    while (at > 0 && ((uint8_t)text[at] & 0xC0) == 0x80)
        at--;
    return at;
}

/* The first letter of the Unicode category of the character at `at`. */
static char kind_at(const char *text, size_t at, size_t length) {
    int32_t point = 0;
    utf8proc_iterate((const uint8_t *)text + at, (utf8proc_ssize_t)(length - at), &point);
    return utf8proc_category_string(point)[0];
}

/* Every pattern in use ends a word where letters or digits end. */
static bool may_end_word(const char *text, size_t at, size_t length) {
    return at == start_of_character(text, at) && text[at] != '\'' &&
           strchr("LN", kind_at(text, start_of_character(text, at - 1), length)) &&
           strchr("CPSZ", kind_at(text, at, length));
}

static bool keeps_tokens(hp_ctx *c, hp_tokenizer *self, const char *text, size_t at, size_t reach) {
    size_t start = start_of_character(text, at > reach ? at - reach : 0);
    size_t end = start_of_character(text, at + reach);
    token_list joined = {0};
    token_list apart = {0};
    bool is_same =
        utf8_valid_length(text + start, end - start) <
            end - start || /* the caller reports that later */
        (tokenizer_encode(c, self, text + start, end - start, &joined) &&
         tokenizer_encode(c, self, text + start, at - start, &apart) &&
         tokenizer_encode(c, self, text + at, end - at, &apart) && joined.count == apart.count &&
         (joined.count == 0 ||
          memcmp(joined.items, apart.items, joined.count * sizeof *joined.items) == 0));
    memory_free(c, joined.items);
    memory_free(c, apart.items);
    return is_same;
}

size_t tokenizer_find_cut(hp_ctx *c, hp_tokenizer *self, const char *text, size_t earliest,
                          size_t length) {
    if (self->info.takes_bytes)
        return length;
    size_t reach = TRIED_BYTES + self->longest_added;
    int tries = 0;
    for (size_t at = length > reach ? length - reach - 1 : 0; at > earliest && tries < MOST_TRIES;
         at--) {
        if (!may_end_word(text, at, length))
            continue;
        if (keeps_tokens(c, self, text, at, reach))
            return at;
        tries++;
    }
    return 0;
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

const char *hp_tokenizer_spell(const hp_tokenizer *self, int64_t token, int64_t *length) {
    bool is_known = self && token >= 0 && token < self->model.token_count;
    spelling found = is_known ? self->model.spellings[token] : (spelling){0};
    if (length)
        *length = (int64_t)found.length;
    return found.bytes ? found.bytes : "";
}

static bool ends_with_token(const hp_tokenizer *self, const char *text, int64_t token) {
    int64_t length;
    const char *bytes = hp_tokenizer_spell(self, token, &length);
    int64_t before = (int64_t)strlen(text) - length;
    return length > 0 && before >= 0 && token < self->usable_count &&
           memcmp(text + before, bytes, (size_t)length) == 0;
}

int64_t hp_tokenizer_find_ending(const hp_tokenizer *self, const char *text) {
    if (!self || !text || self->info.takes_bytes)
        return NO_TOKEN;
    const added_token *longest = NULL;
    for (size_t i = 0; i < self->added.count; i++) {
        const added_token *each = &self->added.items[i];
        if (ends_with_token(self, text, each->id) &&
            (!longest || each->text.length > longest->text.length))
            longest = each;
    }
    if (longest)
        return longest->id;
    return ends_with_token(self, text, self->info.end_token) ? self->info.end_token : NO_TOKEN;
}

bool hp_tokenizer_stops_at(const hp_tokenizer *self, int64_t token) {
    if (!self || self->info.takes_bytes)
        return false;
    for (size_t i = 0; i < self->stop_tokens.count; i++)
        if (self->stop_tokens.items[i] == token)
            return true;
    return token >= 0 && token == self->info.end_token;
}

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
