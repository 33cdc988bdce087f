/* Reads the vocab and merges of a tokenizer.json. That writes each byte of a token as a printable
 * character of GPT-2's byte-level alphabet. */
#include "tokenizer/vocabulary.h"

#include <jansson.h>
#include <string.h>
#include <utf8proc.h>

enum { LONGEST_TOKEN = 4096, NO_BYTE = -1 };
enum { ALPHABET_SIZE = 2 * BYTE_VALUES };

typedef struct vocabulary_reader {
    hp_tokenizer *tokenizer;
    const config *file;
    config model;
    json_t *tokens;
    char *next_byte;
    int bytes[ALPHABET_SIZE]; /* the byte that each character stands for, or NO_BYTE */
} vocabulary_reader;

/* A byte that is printable in Latin-1 is itself, and the others follow from 256 on. */
static int character_of(int byte) {
    enum { DELETE = 0x7F, NO_BREAK_SPACE = 0xA0, SOFT_HYPHEN = 0xAD };
    enum { FIRST_FOR_DELETE = BYTE_VALUES + ' ' + 1 };
    if (byte <= ' ')
        return BYTE_VALUES + byte;
    if (byte >= DELETE && byte <= NO_BREAK_SPACE)
        return FIRST_FOR_DELETE + byte - DELETE;
    return byte == SOFT_HYPHEN ? FIRST_FOR_DELETE + NO_BREAK_SPACE - DELETE + 1 : byte;
}

size_t vocabulary_write_word(spelling word, char *out) {
    size_t length = 0;
    for (size_t i = 0; i < word.length; i++)
        length += (size_t)utf8proc_encode_char(character_of((uint8_t)word.bytes[i]),
                                               (uint8_t *)out + length);
    return length;
}

static void list_byte_alphabet(int bytes[ALPHABET_SIZE]) {
    for (int point = 0; point < ALPHABET_SIZE; point++)
        bytes[point] = NO_BYTE;
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        bytes[character_of(byte)] = byte;
}

static void spell_as_written(vocabulary_reader *self, int32_t token, const char *text) {
    size_t length = strlen(text);
    self->tokenizer->model.spellings[token] =
        (spelling){.bytes = memcpy(self->next_byte, text, length), .length = length};
    self->next_byte += length;
}

/* Enters a token of the vocab. One with a character outside the alphabet cannot come of merging. */
static void add_word(vocabulary_reader *self, int32_t token, const char *text) {
    size_t length = 0;
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        int32_t point;
        at += utf8proc_iterate(at, -1, &point);
        if (point >= ALPHABET_SIZE || self->bytes[point] == NO_BYTE) {
            spell_as_written(self, token, text);
            return;
        }
        self->next_byte[length++] = (char)self->bytes[point];
    }
    self->tokenizer->model.spellings[token] =
        (spelling){.bytes = self->next_byte, .length = length};
    self->next_byte += length;
    bpe_add_word(&self->tokenizer->model, token);
}

static int32_t read_id(const config *owner, const char *key) {
    if (!config_has(owner, key))
        ctx_set_error(owner->c, HP_ERROR_FILE, "%s: a token has no id", owner->path);
    return (int32_t)config_integer(owner, key, 0, 0, MOST_TOKENS - 1);
}

/* Checks every id, and gives one more than the highest. */
static int64_t count_ids(const config *vocab) {
    int64_t count = 0;
    for (void *at = json_object_iter(vocab->root); at; at = json_object_iter_next(vocab->root, at))
        count = max_i64(count, read_id(vocab, json_object_iter_key(at)) + 1);
    if (count == 0)
        ctx_set_error(vocab->c, HP_ERROR_FILE, "%s has no vocab", vocab->path);
    return count;
}

static bool make_room(vocabulary_reader *self) {
    hp_ctx *c = self->file->c;
    config vocab = config_section(&self->model, "vocab");
    const added_tokens *added = &self->tokenizer->added;
    int64_t count = count_ids(&vocab);
    for (size_t i = 0; i < added->count; i++)
        count = max_i64(count, added->items[i].id + 1);
    size_t token_bytes = 0;
    for (void *at = json_object_iter(vocab.root); at; at = json_object_iter_next(vocab.root, at))
        token_bytes += json_object_iter_key_len(at);
    self->tokens = vocab.root;
    self->tokenizer->token_bytes = memory_allocate(c, token_bytes);
    self->next_byte = self->tokenizer->token_bytes;
    return ctx_ok(c) && bpe_init(c, &self->tokenizer->model, (int32_t)count,
                                 config_count(&self->model, "merges"));
}

static int32_t find_written(const json_t *tokens, const char *text, size_t length) {
    const json_t *id = json_object_getn(tokens, text, length);
    return id ? (int32_t)json_number_value(id) : NO_TOKEN;
}

/* A merge is written "a b", or ["a", "b"]. */
static bool add_merge(const vocabulary_reader *self, const json_t *merge, size_t rank) {
    const char *left = json_string_value(json_is_array(merge) ? json_array_get(merge, 0) : merge);
    const char *right = json_string_value(json_array_get(merge, 1));
    size_t left_length = left ? strlen(left) : 0;
    if (left && json_is_string(merge)) {
        left_length = strcspn(left, " ");
        right = left[left_length] ? left + left_length + 1 : NULL;
    }
    int32_t tokens[3] = {NO_TOKEN};
    char joined[LONGEST_TOKEN];
    if (left && right && left_length + strlen(right) < sizeof joined) {
        snprintf(joined, sizeof joined, "%.*s%s", (int)left_length, left, right);
        tokens[0] = find_written(self->tokens, left, left_length);
        tokens[1] = find_written(self->tokens, right, strlen(right));
        tokens[2] = find_written(self->tokens, joined, strlen(joined));
    }
    if (tokens[0] == NO_TOKEN || tokens[1] == NO_TOKEN || tokens[2] == NO_TOKEN)
        return CTX_FAIL(self->file->c, HP_ERROR_FILE,
                        "%s: merge %zu does not join two tokens of the vocab into a third",
                        self->file->path, rank + 1);
    bpe_add_merge(&self->tokenizer->model, tokens[0], tokens[1], tokens[2], (int32_t)rank);
    return true;
}

static bool finish_added(hp_ctx *c, hp_tokenizer *tokenizer) {
    const added_tokens *all = &tokenizer->added;
    for (size_t i = 0; i < all->count; i++) {
        const added_token *token = &all->items[i];
        if (!tokenizer->model.spellings[token->id].bytes)
            tokenizer->model.spellings[token->id] = token->text;
        if (token->text.length > tokenizer->longest_added)
            tokenizer->longest_added = token->text.length;
    }
    return added_matcher_init(c, &tokenizer->matchers[BEFORE_NORMALIZING], all, false) &&
           added_matcher_init(c, &tokenizer->matchers[AFTER_NORMALIZING], all, true);
}

static bool check_model(const config *model) {
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const char *type = config_text(model, "type", "BPE");
    if (strcmp(type, "BPE") != 0)
        return config_refuse(model, "the model", type);
    if (config_switch(model, "byte_fallback", false))
        return config_refuse(model, "SentencePiece's", "byte_fallback");
    if (config_number(model, "dropout", 0, 0, 1) > 0)
        return config_refuse(model, "BPE with", "dropout");
    for (size_t i = 0; i < COUNT_OF(AFFIXES); i++)
        if (*config_text(model, AFFIXES[i], ""))
            return config_refuse(model, "BPE with", AFFIXES[i]);
    return ctx_ok(model->c);
}

bool vocabulary_read_added(hp_tokenizer *tokenizer, const config *file) {
    config model = config_section(file, "model");
    if (!check_model(&model))
        return false;
    config vocab = config_section(&model, "vocab");
    int64_t count = count_ids(&vocab);
    for (size_t i = 0; i < config_count(file, "added_tokens") && ctx_ok(file->c); i++) {
        config entry = config_item(file, "added_tokens", i);
        int32_t written = read_id(&entry, "id");
        if (written > count) /* Hugging Face would number it anew */
            config_refuse(&entry, "a gap in the ids before", config_text(&entry, "content", ""));
        count = max_i64(count, written + 1);
        added_tokens_read(&tokenizer->added, &vocab, &entry);
    }
    return ctx_ok(file->c);
}

bool vocabulary_read(hp_tokenizer *tokenizer, const config *file) {
    vocabulary_reader self = {
        .tokenizer = tokenizer, .file = file, .model = config_section(file, "model")};
    if (!make_room(&self))
        return false;
    list_byte_alphabet(self.bytes);
    const char *text;
    json_t *value;
    json_object_foreach (self.tokens, text, value)
        add_word(&self, (int32_t)json_number_value(value), text);
    const json_t *merges = json_object_get(self.model.root, "merges");
    for (size_t i = 0; i < json_array_size(merges) && ctx_ok(file->c); i++)
        add_merge(&self, json_array_get(merges, i), i);
    const char *unknown = config_text(&self.model, "unk_token", NULL);
    if (unknown)
        tokenizer->model.unknown = find_written(self.tokens, unknown, strlen(unknown));
    tokenizer->model.fuses_unknown = config_switch(&self.model, "fuse_unk", false);
    tokenizer->model.ignores_merges = config_switch(&self.model, "ignore_merges", false);
    return ctx_ok(file->c) && finish_added(file->c, tokenizer);
}
