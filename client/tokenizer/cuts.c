/* Looks for a cut where letters or digits end, and takes it only if the text around it gives the
 * same tokens whole and in two parts. */
#include "tokenizer/cuts.h"

#include <string.h>
#include <utf8proc.h>

/* A cut is tried by encoding TRIED_BYTES, and as many as the longest added token has, on each side.
 */
enum { TRIED_BYTES = 64, MOST_TRIES = 64 };

/* The first letter of the Unicode category of the character at `at`. */
static char kind_at(const char *text, size_t at, size_t length) {
    int32_t point = 0;
    utf8proc_iterate((const uint8_t *)text + at, (utf8proc_ssize_t)(length - at), &point);
    return utf8proc_category_string(point)[0];
}

/* Where letters or digits end, every pattern in use ends a word, and few tokens go on. */
static bool may_end_word(const char *text, size_t at, size_t length) {
    return at == start_of_character(text, at) && text[at] != '\'' &&
           strchr("LN", kind_at(text, start_of_character(text, at - 1), length)) &&
           strchr("CPSZ", kind_at(text, at, length));
}

static bool encode_part(hp_ctx *c, hp_tokenizer *self, const char *text, size_t start, size_t end,
                        token_list *out) {
    text_piece part = {.bytes = text + start, .length = end - start, .origin = ORIGIN_CONTINUED};
    return tokenizer_encode_piece(c, self, part, out);
}

static bool keeps_tokens(hp_ctx *c, hp_tokenizer *self, const char *text, size_t at, size_t reach) {
    size_t start = start_of_character(text, at > reach ? at - reach : 0);
    size_t end = start_of_character(text, at + reach);
    token_list joined = {0};
    token_list apart = {0};
    bool is_same = utf8_valid_length(text + start, end - start) <
                       end - start || /* the caller reports that later */
                   (encode_part(c, self, text, start, end, &joined) &&
                    encode_part(c, self, text, start, at, &apart) &&
                    encode_part(c, self, text, at, end, &apart) && joined.count == apart.count &&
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
    size_t reach =
        TRIED_BYTES + (size_t)max_i64((int64_t)self->matchers[BEFORE_NORMALIZING].longest,
                                      (int64_t)self->matchers[AFTER_NORMALIZING].longest);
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
