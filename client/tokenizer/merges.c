/* Reads the merges into a hash table, and notes between which characters they join. */
#include "tokenizer/merges.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/files/python_json.h"
#include "tokenizer/text_piece.h"

enum { HALF_BITS = 32 };
static const uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15;

static size_t hash_pair(uint32_t left, uint32_t right) {
    uint64_t mixed = ((uint64_t)left << HALF_BITS | right) * GOLDEN_RATIO;
    return (mixed ^ mixed >> HALF_BITS) * GOLDEN_RATIO >> HALF_BITS;
}

/* The pair's slot, or the free one where it would go. */
static bpe_merge *find_slot(const bpe_merges *self, int32_t left, int32_t right) {
    for (size_t place = hash_pair((uint32_t)left, (uint32_t)right);; place++) {
        bpe_merge *slot = &self->slots[place & self->mask];
        if (slot->rank == 0 || (slot->left == left && slot->right == right))
            return slot;
    }
}

const bpe_merge *merges_find(const bpe_merges *self, int32_t left, int32_t right) {
    const bpe_merge *slot = find_slot(self, left, right);
    return slot->rank == 0 ? NULL : slot;
}

/* ---- Seams ---- */

/* The bytes of the character at `*at` as one number. It moves `*at` past them. */
static uint32_t take_character(const char *text, size_t length, size_t *at) {
    uint32_t packed = 0;
    for (size_t end = end_of_character(text, length, *at); *at < end; ++*at)
        packed = packed << CHAR_BIT | (uint8_t)text[*at];
    return packed;
}

/* Notes the two characters that meet at `seam` in a merged token's text. */
static void add_seam(bpe_merges *self, const text_buffer *merged, size_t seam) {
    if (seam == 0 || seam == merged->length)
        return;
    size_t at = start_of_character(merged->bytes, seam - 1);
    uint32_t before = take_character(merged->bytes, merged->length, &at);
    size_t bit = hash_pair(before, take_character(merged->bytes, merged->length, &at));
    self->seams[bit / CHAR_BIT & self->mask] |= (uint8_t)(1U << bit % CHAR_BIT);
}

size_t merges_find_gap(const bpe_merges *self, const char *text, size_t length, size_t at) {
    uint32_t before = take_character(text, length, &at);
    while (at < length) {
        size_t seam = at;
        uint32_t after = take_character(text, length, &at);
        size_t bit = hash_pair(before, after);
        if (!(self->seams[bit / CHAR_BIT & self->mask] >> bit % CHAR_BIT & 1))
            return seam;
        before = after;
    }
    return length;
}

/* ---- Reading ---- */

/* Reads a merge, written ["a", "b"] or "a b", as the text "ab" and the length of "a". False if it
 * is neither. */
static bool read_pair(hp_ctx *c, json_scanner *table, text_buffer *merged, size_t *seam) {
    merged->length = 0;
    bool is_list = json_scanner_take(table, '[');
    if (!json_scanner_read_string(c, table, merged))
        return false;
    *seam = merged->length;
    if (is_list)
        return json_scanner_take(table, ',') && json_scanner_read_string(c, table, merged) &&
               json_scanner_take(table, ']');
    char *space = memchr(merged->bytes, ' ', merged->length);
    if (!space)
        return false;
    *seam = (size_t)(space - merged->bytes);
    memmove(space, space + 1, --merged->length - *seam);
    return true;
}

/* False unless the vocab has all three tokens. Of a pair that comes twice the last rank counts. */
static bool enter(bpe_merges *self, const bpe_vocabulary *vocab, const text_buffer *merged,
                  size_t seam, int32_t rank) {
    bpe_merge merge = {.left = vocabulary_find(vocab, merged->bytes, seam),
                       .right = vocabulary_find(vocab, merged->bytes + seam, merged->length - seam),
                       .merged = vocabulary_find(vocab, merged->bytes, merged->length),
                       .rank = rank};
    if (merge.left == NO_TOKEN || merge.right == NO_TOKEN || merge.merged == NO_TOKEN)
        return false;
    *find_slot(self, merge.left, merge.right) = merge;
    add_seam(self, merged, seam);
    return true;
}

static void read_all(bpe_merges *self, const bpe_vocabulary *vocab, const tokenizer_file *file,
                     json_scanner *table) {
    hp_ctx *c = file->settings.c;
    text_buffer merged = {0};
    int32_t rank = 0;
    do {
        size_t seam;
        rank++;
        if (!read_pair(c, table, &merged, &seam) || !enter(self, vocab, &merged, seam, rank))
            ctx_set_error(c, HP_ERROR_FILE,
                          "%s: merge %d does not join two tokens of the vocab into a third",
                          file->settings.path, rank);
    } while (ctx_ok(c) && json_scanner_take(table, ','));
    memory_free(c, merged.bytes);
}

bool merges_read(bpe_merges *self, const bpe_vocabulary *vocab, const tokenizer_file *file) {
    hp_ctx *c = file->settings.c;
    if (file->merges.most_items > JSON_MOST_VALUES)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has %zu merges; the limit is %d", file->settings.path,
                        file->merges.most_items, JSON_MOST_VALUES);
    while (self->mask + 1 < 2 * file->merges.most_items)
        self->mask = 2 * self->mask + 1;
    self->slots = memory_array(c, self->mask + 1, sizeof *self->slots);
    self->seams = memory_array(c, self->mask + 1, sizeof *self->seams);
    json_scanner table = file->merges.text;
    if (!ctx_ok(c) || !table.at || !json_scanner_take(&table, '[') ||
        json_scanner_take(&table, ']'))
        return ctx_ok(c);
    read_all(self, vocab, file, &table);
    return ctx_ok(c) &&
           (json_scanner_take(&table, ']') || tokenizer_file_reject(file, &table, "',' or ']'"));
}

void merges_destroy(hp_ctx *c, bpe_merges *self) {
    memory_free(c, self->slots);
    memory_free(c, self->seams);
}

static int compare_ranks(const void *first, const void *second) {
    return ((const bpe_merge *)first)->rank - ((const bpe_merge *)second)->rank;
}

bpe_merge *merges_list(hp_ctx *c, const bpe_merges *self, size_t *count) {
    bpe_merge *list = memory_array(c, self->mask / 2 + 1, sizeof *list);
    *count = 0;
    if (!list)
        return NULL;
    for (size_t i = 0; self->slots && i <= self->mask; i++)
        if (self->slots[i].rank != 0)
            list[(*count)++] = self->slots[i];
    qsort(list, *count, sizeof *list, compare_ranks);
    return list;
}
