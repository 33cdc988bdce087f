/* Applies BPE's merges to a word. The word begins as a list of its bytes or characters, and the
 * neighbours with the lowest rank are merged, the leftmost first, until none can be. A heap keeps
 * that from being quadratic in a long word, and a cache spares it for a word that comes again. */
#include "tokenizer/bpe.h"

#include <string.h>
#include <xxhash.h>

#include "tokenizer/byte_level.h"
#include "tokenizer/text_piece.h"

enum { NOWHERE = -1, HALF_BITS = 32, FEWEST_SYMBOLS = 64, QUEUED_PER_SYMBOL = 3 };
enum { CACHED_BYTES = 30, CACHED_TOKENS = 8, LARGEST_CACHE_MASK = (1 << 15) - 1 };

typedef struct bpe_symbol {
    int32_t token;
    int32_t previous;
    int32_t next;
    const bpe_merge *with_next; /* or NULL */
} bpe_symbol;

/* A short word with its tokens, in one cache line. */
typedef struct cached_word {
    uint8_t length; /* 0 in a free slot */
    uint8_t count;
    char bytes[CACHED_BYTES];
    int32_t tokens[CACHED_TOKENS];
} cached_word;

/* ---- Reading ---- */

static bool check_supported(const config *model, bool is_byte_level) {
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    if (is_byte_level && config_switch(model, "byte_fallback", false))
        return config_refuse(model, "after ByteLevel,", "byte_fallback");
    if (config_number(model, "dropout", 0, 0, 1) > 0)
        return config_refuse(model, "BPE with", "dropout");
    for (size_t i = 0; i < COUNT_OF(AFFIXES); i++)
        if (*config_text(model, AFFIXES[i], ""))
            return config_refuse(model, "BPE with", AFFIXES[i]);
    config_section(model, "vocab"); /* these two check the types */
    config_count(model, "merges");
    return ctx_ok(model->c);
}

/* The token whose text is the whole word, or NO_TOKEN. */
static int32_t find_whole(hp_ctx *c, bpe *self, const char *word, size_t length) {
    if (length > self->vocab.longest)
        return NO_TOKEN;
    if (!self->is_byte_level)
        return vocabulary_find(&self->vocab, word, length);
    self->written.length = 0;
    return byte_level_encode(c, word, length, &self->written)
               ? vocabulary_find(&self->vocab, self->written.bytes, self->written.length)
               : NO_TOKEN;
}

static void find_tokens_of_bytes(hp_ctx *c, bpe *self, bool has_fallback) {
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        phrase name = phrase_format("<0x%02X>", byte);
        self->of_byte[byte] = find_whole(c, self, &(char){(char)byte}, 1);
        self->fallback[byte] =
            has_fallback ? vocabulary_find(&self->vocab, name.text, strlen(name.text)) : NO_TOKEN;
    }
}

bool bpe_check_type(const tokenizer_file *file) {
    config model = config_section(&file->settings, "model");
    const char *type = config_text(&model, "type", "BPE");
    return strcmp(type, "BPE") == 0 ? ctx_ok(model.c) : config_refuse(&model, "the model", type);
}

bool bpe_read(bpe *self, const tokenizer_file *file, bool is_byte_level) {
    hp_ctx *c = file->settings.c;
    config model = config_section(&file->settings, "model");
    if (!check_supported(&model, is_byte_level) || !vocabulary_read(&self->vocab, file) ||
        !merges_read(&self->merges, &self->vocab, file))
        return false;
    const char *unknown = config_text(&model, "unk_token", NULL);
    self->unknown = unknown ? vocabulary_find(&self->vocab, unknown, strlen(unknown)) : NO_TOKEN;
    self->is_byte_level = is_byte_level;
    self->fuses_unknown = config_switch(&model, "fuse_unk", false);
    self->ignores_merges = config_switch(&model, "ignore_merges", false);
    find_tokens_of_bytes(c, self, config_switch(&model, "byte_fallback", false));
    self->cache_mask = self->vocab.mask & LARGEST_CACHE_MASK;
    self->cache = memory_array(c, self->cache_mask + 1, sizeof *self->cache);
    return ctx_ok(c);
}

void bpe_destroy(hp_ctx *c, bpe *self) {
    vocabulary_destroy(c, &self->vocab);
    merges_destroy(c, &self->merges);
    memory_free(c, self->cache);
    memory_free(c, self->written.bytes);
    memory_free(c, self->symbols);
    memory_free(c, self->queue);
}

/* ---- Merging ---- */

/* A binary heap of ranks, each with the position of the left symbol in its lower half. */
typedef struct merge_heap {
    uint64_t *keys;
    size_t count;
} merge_heap;

static void heap_push(merge_heap *self, uint64_t key) {
    size_t at = self->count++;
    for (; at > 0 && self->keys[(at - 1) / 2] > key; at = (at - 1) / 2)
        self->keys[at] = self->keys[(at - 1) / 2];
    self->keys[at] = key;
}

static uint64_t heap_pop(merge_heap *self) {
    uint64_t lowest = self->keys[0];
    uint64_t sinking = self->keys[--self->count];
    size_t at = 0;
    for (size_t child = 1; child < self->count; at = child, child = 2 * child + 1) {
        child += child + 1 < self->count && self->keys[child + 1] < self->keys[child];
        if (self->keys[child] >= sinking)
            break;
        self->keys[at] = self->keys[child];
    }
    self->keys[at] = sinking;
    return lowest;
}

static void queue_merge(const bpe *self, merge_heap *queue, int32_t position) {
    bpe_symbol *left = &self->symbols[position];
    left->with_next = left->next == NOWHERE ? NULL
                                            : merges_find(&self->merges, left->token,
                                                          self->symbols[left->next].token);
    if (left->with_next)
        heap_push(queue, (uint64_t)left->with_next->rank << HALF_BITS | (uint32_t)position);
}

static void merge_all(const bpe *self, int32_t count) {
    merge_heap queue = {.keys = self->queue};
    for (int32_t position = 0; position < count; position++)
        queue_merge(self, &queue, position);
    while (queue.count > 0) {
        uint64_t key = heap_pop(&queue);
        int32_t position = (int32_t)(uint32_t)key;
        bpe_symbol *left = &self->symbols[position];
        if (!left->with_next || (uint64_t)left->with_next->rank != key >> HALF_BITS)
            continue; /* one of the two has been merged with another since */
        bpe_symbol *right = &self->symbols[left->next];
        left->token = left->with_next->merged;
        left->next = right->next;
        right->with_next = NULL;
        if (left->next != NOWHERE)
            self->symbols[left->next].previous = position;
        queue_merge(self, &queue, position);
        if (left->previous != NOWHERE)
            queue_merge(self, &queue, left->previous);
    }
}

static bool make_room_for_word(hp_ctx *c, bpe *self, size_t length) {
    if (length <= self->capacity)
        return true;
    memory_free(c, self->symbols);
    memory_free(c, self->queue);
    size_t capacity = length + FEWEST_SYMBOLS;
    self->symbols = memory_allocate(c, capacity * sizeof *self->symbols);
    self->queue = memory_allocate(c, QUEUED_PER_SYMBOL * capacity * sizeof *self->queue);
    self->capacity = ctx_ok(c) ? capacity : 0;
    return ctx_ok(c);
}

/* The token of one byte or character, or NO_TOKEN. */
static int32_t find_unit(const bpe *self, const char *unit, size_t length) {
    return length == 1 ? self->of_byte[(uint8_t)*unit]
                       : vocabulary_find(&self->vocab, unit, length);
}

static bool can_fall_back(const bpe *self, const char *unit, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (self->fallback[(uint8_t)unit[i]] == NO_TOKEN)
            return false;
    return true;
}

static void add_symbol(const bpe *self, int32_t *count, int32_t token) {
    self->symbols[*count] =
        (bpe_symbol){.token = token, .previous = *count - 1, .next = *count + 1};
    ++*count;
}

/* As in `tokenizers`, the unknown token waits for the next unit that has a token of its own. */
static int32_t split_into_symbols(const bpe *self, const char *word, size_t length) {
    int32_t count = 0;
    bool owes_unknown = false;
    for (size_t at = 0, end; at < length; at = end) {
        end = self->is_byte_level ? at + 1 : end_of_character(word, length, at);
        int32_t token = find_unit(self, word + at, end - at);
        if (token == NO_TOKEN && can_fall_back(self, word + at, end - at)) {
            for (size_t i = at; i < end; i++)
                add_symbol(self, &count, self->fallback[(uint8_t)word[i]]);
            continue;
        }
        if (owes_unknown && (token != NO_TOKEN || !self->fuses_unknown))
            add_symbol(self, &count, self->unknown);
        if (token != NO_TOKEN)
            add_symbol(self, &count, token);
        owes_unknown = token == NO_TOKEN && self->unknown != NO_TOKEN;
    }
    if (owes_unknown)
        add_symbol(self, &count, self->unknown);
    if (count > 0)
        self->symbols[count - 1].next = NOWHERE;
    return count;
}

static bool merge_word(hp_ctx *c, bpe *self, const char *word, size_t length, token_list *out) {
    if (!make_room_for_word(c, self, length) || !token_list_reserve(c, out, length))
        return false;
    int32_t count = split_into_symbols(self, word, length);
    merge_all(self, count);
    for (int32_t position = 0; count > 0 && position != NOWHERE;
         position = self->symbols[position].next)
        out->items[out->count++] = self->symbols[position].token;
    return true;
}

/* A word takes the place in the cache of any other with its hash. */
static bool merge_or_recall(hp_ctx *c, bpe *self, const char *word, size_t length,
                            token_list *out) {
    if (length > CACHED_BYTES)
        return merge_word(c, self, word, length, out);
    cached_word *slot = &self->cache[XXH3_64bits(word, length) & self->cache_mask];
    if (slot->length == length && memcmp(slot->bytes, word, length) == 0)
        return token_list_add(c, out, slot->tokens, slot->count);
    size_t first = out->count;
    if (!merge_word(c, self, word, length, out))
        return false;
    if (out->count - first <= CACHED_TOKENS) {
        slot->length = (uint8_t)length;
        slot->count = (uint8_t)(out->count - first);
        memcpy(slot->bytes, word, length);
        memcpy(slot->tokens, out->items + first, slot->count * sizeof *slot->tokens);
    }
    return true;
}

/* A gap counts only between characters that have tokens: others become different symbols, or none.
 */
static size_t find_end_of_part(const bpe *self, const char *word, size_t length, size_t at) {
    while ((at = merges_find_gap(&self->merges, word, length, at)) < length) {
        size_t before = start_of_character(word, at - 1);
        if (find_unit(self, word + before, at - before) != NO_TOKEN &&
            find_unit(self, word + at, end_of_character(word, length, at) - at) != NO_TOKEN)
            break;
    }
    return at;
}

/* Without a pre-tokenizer a whole text is one word. It is merged in parts that no merge can join,
 * which gives the same tokens; and as those are about what we call words, most are in the cache. */
bool bpe_encode(hp_ctx *c, bpe *self, const char *word, size_t length, token_list *out) {
    int32_t whole = self->ignores_merges ? find_whole(c, self, word, length) : NO_TOKEN;
    if (whole != NO_TOKEN)
        return token_list_add(c, out, &whole, 1);
    for (size_t at = 0, end; at < length; at = end) {
        end = self->is_byte_level ? length : find_end_of_part(self, word, length, at);
        if (!merge_or_recall(c, self, word + at, end - at, out))
            return false;
    }
    return ctx_ok(c);
}
