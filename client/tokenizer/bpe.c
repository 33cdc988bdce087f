/* Applies BPE's merges to one word. The word begins as a list of its bytes, and the neighbours with
 * the lowest rank are merged, the leftmost first, until none can be. A heap keeps that from being
 * quadratic in a long word. */
#include "tokenizer/bpe.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { NOWHERE = -1, HALF_BITS = 32, FEWEST_SYMBOLS = 64, QUEUED_PER_SYMBOL = 3 };
static const uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15;

typedef struct bpe_merge {
    uint64_t pair; /* 0 in a free slot */
    int32_t rank;
    int32_t merged;
} bpe_merge;

typedef struct bpe_symbol {
    int32_t token;
    int32_t previous;
    int32_t next;
    const bpe_merge *with_next; /* or NULL */
} bpe_symbol;

bool bpe_init(hp_ctx *c, bpe *self, int32_t token_count, size_t merge_count) {
    size_t slots = 1;
    while (slots <= 2 * merge_count || slots <= 2 * (size_t)token_count)
        slots *= 2;
    *self = (bpe){.token_count = token_count, .mask = slots - 1, .unknown = NO_TOKEN};
    self->spellings = memory_array(c, (size_t)token_count, sizeof *self->spellings);
    self->words = memory_array(c, slots, sizeof *self->words);
    self->merges = memory_array(c, slots, sizeof *self->merges);
    for (size_t slot = 0; self->words && slot < slots; slot++)
        self->words[slot] = NO_TOKEN;
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        self->of_byte[byte] = NO_TOKEN;
    return ctx_ok(c);
}

void bpe_destroy(hp_ctx *c, bpe *self) {
    memory_free(c, self->spellings);
    memory_free(c, self->words);
    memory_free(c, self->merges);
    memory_free(c, self->symbols);
    memory_free(c, self->queue);
}

/* The word's slot in the table of words, or the free one where it would go. */
static int32_t *find_word(const bpe *self, const char *word, size_t length) {
    for (size_t slot = XXH3_64bits(word, length);; slot++) {
        int32_t *token = &self->words[slot & self->mask];
        if (*token == NO_TOKEN || (self->spellings[*token].length == length &&
                                   memcmp(self->spellings[*token].bytes, word, length) == 0))
            return token;
    }
}

void bpe_add_word(bpe *self, int32_t token) {
    spelling word = self->spellings[token];
    *find_word(self, word.bytes, word.length) = token;
    if (word.length == 1)
        self->of_byte[(uint8_t)word.bytes[0]] = token;
}

bool bpe_is_word(const bpe *self, int32_t token) {
    return *find_word(self, self->spellings[token].bytes, self->spellings[token].length) == token;
}

static uint64_t pair_of(int32_t left, int32_t right) {
    return (uint64_t)(left + 1) << HALF_BITS | (uint32_t)right;
}

/* The pair's slot in the table of merges, or the free one where it would go. */
static bpe_merge *find_merge(const bpe *self, uint64_t pair) {
    for (size_t slot = pair * GOLDEN_RATIO >> HALF_BITS;; slot++) {
        bpe_merge *found = &self->merges[slot & self->mask];
        if (found->pair == 0 || found->pair == pair)
            return found;
    }
}

void bpe_add_merge(bpe *self, int32_t left, int32_t right, int32_t merged, int32_t rank) {
    *find_merge(self, pair_of(left, right)) =
        (bpe_merge){.pair = pair_of(left, right), .rank = rank, .merged = merged};
}

static int compare_ranks(const void *first, const void *second) {
    return ((const bpe_pair *)first)->rank - ((const bpe_pair *)second)->rank;
}

/* At most half of the table's slots are taken. */
bpe_pair *bpe_list_merges(hp_ctx *c, const bpe *self, size_t *count) {
    bpe_pair *pairs = memory_array(c, self->mask / 2 + 1, sizeof *pairs);
    *count = 0;
    if (!pairs)
        return NULL;
    for (const bpe_merge *merge = self->merges; merge <= self->merges + self->mask; merge++)
        if (merge->pair != 0)
            pairs[(*count)++] = (bpe_pair){.left = (int32_t)(merge->pair >> HALF_BITS) - 1,
                                           .right = (int32_t)(uint32_t)merge->pair,
                                           .rank = merge->rank};
    qsort(pairs, *count, sizeof *pairs, compare_ranks);
    return pairs;
}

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
    const bpe_merge *found =
        left->next == NOWHERE
            ? NULL
            : find_merge(self, pair_of(left->token, self->symbols[left->next].token));
    left->with_next = found && found->pair != 0 ? found : NULL;
    if (left->with_next)
        heap_push(queue, (uint64_t)found->rank << HALF_BITS | (uint32_t)position);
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

static int32_t split_into_bytes(const bpe *self, const uint8_t *word, size_t length) {
    int32_t count = 0;
    bool follows_unknown = false;
    for (size_t i = 0; i < length; i++) {
        bool is_unknown = self->of_byte[word[i]] == NO_TOKEN;
        int32_t token = is_unknown ? self->unknown : self->of_byte[word[i]];
        if (token != NO_TOKEN && !(is_unknown && follows_unknown && self->fuses_unknown)) {
            self->symbols[count] =
                (bpe_symbol){.token = token, .previous = count - 1, .next = count + 1};
            count++;
        }
        follows_unknown = is_unknown;
    }
    if (count > 0)
        self->symbols[count - 1].next = NOWHERE;
    return count;
}

bool bpe_encode(hp_ctx *c, bpe *self, const char *word, size_t length, token_list *out) {
    const int32_t *whole = self->ignores_merges ? find_word(self, word, length) : NULL;
    if (whole && *whole != NO_TOKEN)
        return token_list_add(c, out, whole, 1);
    if (!make_room_for_word(c, self, length) || !token_list_reserve(c, out, length))
        return false;
    int32_t count = split_into_bytes(self, (const uint8_t *)word, length);
    merge_all(self, count);
    for (int32_t position = 0; count > 0 && position != NOWHERE;
         position = self->symbols[position].next)
        out->items[out->count++] = self->symbols[position].token;
    return true;
}
