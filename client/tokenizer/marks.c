/* Maps positions in a text to tokens. An added token has a known position. Between two of them the
 * steps may add, change and drop characters, so there a position is as far into the tokens' bytes
 * as the tokens of the text up to it are long. */
#include "tokenizer/marks.h"

typedef struct marking {
    hp_tokenizer *tokenizer;
    const char *text;
    text_mark *next;
    text_mark *end;
    token_list *out;
} marking;

static size_t spelled_length(const marking *self, int32_t token) {
    return self->tokenizer->decoder.spellings[token].length;
}

/* How many bytes the tokens of a piece spell. */
static size_t measure(hp_ctx *c, const marking *self, text_piece text) {
    token_list tokens = {0};
    tokenizer_encode_piece(c, self->tokenizer, text, &tokens);
    size_t spelled = 0;
    for (size_t i = 0; i < tokens.count; i++)
        spelled += spelled_length(self, tokens.items[i]);
    memory_free(c, tokens.items);
    return spelled;
}

/* Encodes a piece without added tokens, and fills in the marks before its end. */
static bool encode_between(hp_ctx *c, marking *self, text_piece rest) {
    const token_list *out = self->out;
    size_t end = (size_t)(rest.bytes - self->text) + rest.length;
    size_t token = out->count;
    size_t into_token = 0;
    tokenizer_encode_piece(c, self->tokenizer, rest, self->out);
    for (; ctx_ok(c) && self->next < self->end && self->next->byte < end; self->next++) {
        const char *marked = self->text + self->next->byte;
        if (marked > rest.bytes) {
            size_t passed = (size_t)(marked - rest.bytes);
            into_token += measure(c, self, text_piece_part(rest, 0, passed));
            rest = (text_piece){
                .bytes = marked, .length = rest.length - passed, .origin = ORIGIN_CONTINUED};
        }
        for (; token < out->count && spelled_length(self, out->items[token]) <= into_token; token++)
            into_token -= spelled_length(self, out->items[token]);
        self->next->token = token;
        self->next->is_inside = token < out->count && into_token > 0;
    }
    return ctx_ok(c);
}

/* Fills in the marks that lie before or inside an added token, which is the next to be appended. */
static void mark_added(marking *self, const added_match *found) {
    for (; self->next < self->end && (!found->token || self->next->byte < found->span.end);
         self->next++) {
        self->next->token = self->out->count;
        self->next->is_inside = found->token && self->next->byte > found->span.start;
    }
}

bool tokenizer_encode_marked(hp_ctx *c, hp_tokenizer *self, const char *text, size_t length,
                             text_mark *marks, size_t count, token_list *out) {
    marking call = {
        .tokenizer = self, .text = text, .next = marks, .end = marks + count, .out = out};
    added_search search = {.matcher = &self->matchers[BEFORE_NORMALIZING],
                           .text = {.bytes = text, .length = length}};
    for (;;) {
        added_match found = added_search_next(&search);
        if (!encode_between(c, &call, found.before))
            return false;
        mark_added(&call, &found);
        if (!found.token)
            return true;
        if (!tokenizer_check_usable(c, self, &found.token->id, 1) ||
            !token_list_add(c, out, &found.token->id, 1))
            return false;
    }
}
