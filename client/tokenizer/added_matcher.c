/* Matches added tokens by binary search, as there may be tens of thousands. */
#include "tokenizer/added_matcher.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { NEXT_LINE = 0x85 };

typedef struct added_pattern {
    char *text; /* with a terminator */
    size_t length;
    const added_token *token;
} added_pattern;

static void add_pattern(hp_ctx *c, added_matcher *self, const added_token *token,
                        const normalizer *steps) {
    text_piece form = {.bytes = token->text.bytes, .length = token->text.length};
    char *memory = NULL;
    bool is_usable = (!steps || normalizer_apply(c, steps, &form, &memory)) && form.length > 0;
    char *text = is_usable ? memory_array(c, form.length + 1, 1) : NULL;
    if (text) {
        self->sorted[self->count++] = (added_pattern){
            .text = memcpy(text, form.bytes, form.length), .length = form.length, .token = token};
        self->is_first_byte[(uint8_t)text[0]] = true;
        if (form.length > self->longest)
            self->longest = form.length;
    }
    memory_free(c, memory);
}

/* Of two tokens with one normal form, the earlier comes first and is the one that matches. */
static int compare_patterns(const void *first, const void *second) {
    const added_pattern *a = first;
    const added_pattern *b = second;
    int by_text = strcmp(a->text, b->text);
    return by_text ? by_text : (a->token > b->token) - (a->token < b->token);
}

bool added_matcher_init(hp_ctx *c, added_matcher *self, const added_tokens *tokens,
                        const normalizer *steps) {
    self->sorted = memory_array(c, tokens->count, sizeof *self->sorted);
    if (!self->sorted)
        return false;
    for (size_t i = 0; i < tokens->count && ctx_ok(c); i++)
        if (tokens->items[i].is_normalized == (steps != NULL))
            add_pattern(c, self, &tokens->items[i], steps);
    qsort(self->sorted, self->count, sizeof *self->sorted, compare_patterns);
    return ctx_ok(c);
}

void added_matcher_destroy(hp_ctx *c, added_matcher *self) {
    for (size_t i = 0; i < self->count; i++)
        memory_free(c, self->sorted[i].text);
    memory_free(c, self->sorted);
}

/* Among sorted patterns that share their first `depth` bytes, finds the first whose next byte is at
 * least `byte`. */
static const added_pattern *lower_bound(const added_pattern *first, const added_pattern *end,
                                        size_t depth, int byte) {
    while (first < end) {
        const added_pattern *middle = first + (end - first) / 2;
        if ((uint8_t)middle->text[depth] < byte)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* The longest pattern that the text begins with, or NULL. */
static const added_pattern *match(const added_matcher *self, const char *text, size_t length) {
    const added_pattern *first = self->sorted;
    const added_pattern *end = first + self->count;
    const added_pattern *longest = NULL;
    for (size_t depth = 0; depth < length && text[depth] && first < end; depth++) {
        first = lower_bound(first, end, depth, (uint8_t)text[depth]);
        end = lower_bound(first, end, depth, (uint8_t)text[depth] + 1);
        if (first < end && first->length == depth + 1)
            longest = first;
    }
    return longest;
}

/* Whether the character at `at` has Unicode's White_Space property. */
static bool is_white_space(text_piece text, size_t at) {
    int32_t point = 0;
    utf8proc_iterate((const uint8_t *)text.bytes + at, (utf8proc_ssize_t)(text.length - at),
                     &point);
    return (point >= '\t' && point <= '\r') || point == NEXT_LINE ||
           utf8proc_category_string(point)[0] == 'Z';
}

/* As in `tokenizers`, a token of white space is found even in what the last token has stripped. */
static added_match take(added_search *self, const added_token *token, text_span span) {
    text_piece text = self->text;
    size_t start = span.start < self->taken ? span.start : self->taken;
    size_t end = span.start;
    while (token && token->strips_left && end > start &&
           is_white_space(text, start_of_character(text.bytes, end - 1)))
        end = start_of_character(text.bytes, end - 1);
    bool strips_right = token && token->strips_right;
    if (!strips_right || self->taken < span.end)
        self->taken = span.end;
    while (strips_right && self->taken < text.length && is_white_space(text, self->taken))
        self->taken = end_of_character(text.bytes, text.length, self->taken);
    self->from = span.end;
    return (added_match){.before = text_piece_part(text, start, end), .token = token, .span = span};
}

added_match added_search_next(added_search *self) {
    const added_matcher *matcher = self->matcher;
    text_piece text = self->text;
    for (size_t at = self->from; matcher->count > 0 && at < text.length;) {
        const added_pattern *found = matcher->is_first_byte[(uint8_t)text.bytes[at]]
                                         ? match(matcher, text.bytes + at, text.length - at)
                                         : NULL;
        if (found && !(found->token->is_special && matcher->skips_special))
            return take(self, found->token, (text_span){.start = at, .end = at + found->length});
        at += found ? found->length : 1;
    }
    return take(self, NULL, (text_span){.start = text.length, .end = text.length});
}
