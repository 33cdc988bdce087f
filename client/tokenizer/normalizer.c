/* Reads a normalizer's steps, and applies each in turn to a copy of the text. */
#include "tokenizer/normalizer.h"

#include <string.h>

#include "tokenizer/nfc.h"

/* Replacements that feed each other could make a text grow exponentially. */
enum { MOST_GROWTH = 16, SPARE_BYTES = 1024 };

static bool read_step(normalizer_step *out, const config *step, const char *type) {
    hp_ctx *c = step->c;
    if (strcmp(type, "NFC") == 0) {
        out->type = NORMALIZER_NFC;
    } else if (strcmp(type, "Prepend") == 0) {
        out->type = NORMALIZER_PREPEND;
        out->content = memory_copy_text(c, config_text(step, "prepend", ""));
    } else if (strcmp(type, "Replace") == 0) {
        bool is_literal;
        const char *pattern = regex_read_pattern(step, &is_literal);
        out->type = NORMALIZER_REPLACE;
        out->content = memory_copy_text(c, config_text(step, "content", ""));
        regex_compile(c, &out->pattern, pattern, is_literal ? REGEX_LITERAL : REGEX_ONIGURUMA,
                      step->path);
    } else {
        config_refuse(step, "the normalizer", type);
    }
    return ctx_ok(c);
}

bool normalizer_read(normalizer *self, const config *section) {
    const char *type = config_text(section, "type", "Sequence");
    if (strcmp(type, "Sequence") == 0) {
        for (size_t i = 0; i < config_count(section, "normalizers") && ctx_ok(section->c); i++) {
            config inner = config_item(section, "normalizers", i);
            normalizer_read(self, &inner);
        }
        return ctx_ok(section->c);
    }
    if (self->count == NORMALIZER_MAX_STEPS)
        return CTX_FAIL(section->c, HP_ERROR_FILE,
                        "%s: the normalizer is past the limit of %d steps", section->path,
                        NORMALIZER_MAX_STEPS);
    return read_step(&self->steps[self->count++], section, type);
}

void normalizer_clear(hp_ctx *c, normalizer *self) {
    for (int i = 0; i < self->count; i++) {
        regex_destroy(&self->steps[i].pattern);
        memory_free(c, self->steps[i].content);
    }
    *self = (normalizer){0};
}

bool normalizer_prepends(const normalizer *self) {
    for (int i = 0; i < self->count; i++)
        if (self->steps[i].type == NORMALIZER_PREPEND)
            return true;
    return false;
}

/* Stops early once the result is longer than `most`. To `tokenizers` a replacement lies where the
 * last character of its match did, so the result may no longer begin at the start of the text. */
static void replace(hp_ctx *c, const normalizer_step *step, text_piece *text, size_t most,
                    text_buffer *out) {
    regex_search search = {.pattern = &step->pattern, .text = *text};
    size_t content_length = strlen(step->content);
    size_t kept_start = content_length > 0 ? end_of_character(text->bytes, text->length, 0) : 0;
    size_t done = 0;
    text_buffer_reserve(c, out, 2 * text->length);
    for (text_span found; ctx_ok(c) && out->length <= most && regex_search_next(c, &search, &found);
         done = found.end) {
        text_buffer_add(c, out, text->bytes + done, found.start - done);
        text_buffer_add(c, out, step->content, content_length);
        if (found.start == 0 && found.end > kept_start && text->origin == ORIGIN_TEXT)
            text->origin = ORIGIN_SPLIT;
    }
    text_buffer_add(c, out, text->bytes + done, text->length - done);
}

/* Gives a buffer without bytes if the text stays as it is. */
static text_buffer apply_step(hp_ctx *c, const normalizer_step *step, text_piece *text,
                              size_t most) {
    text_buffer out = {0};
    if (step->type == NORMALIZER_NFC) {
        nfc_normalize(c, text->bytes, text->length, &out);
    } else if (step->type == NORMALIZER_REPLACE) {
        replace(c, step, text, most, &out);
    } else if (text->origin != ORIGIN_CONTINUED) {
        text_buffer_add(c, &out, step->content, strlen(step->content));
        text_buffer_add(c, &out, text->bytes, text->length);
    }
    return out;
}

bool normalizer_apply(hp_ctx *c, const normalizer *self, text_piece *text, char **memory) {
    size_t most = MOST_GROWTH * text->length + SPARE_BYTES;
    *memory = NULL;
    for (int i = 0; i < self->count && text->length > 0 && ctx_ok(c); i++) {
        text_buffer next = apply_step(c, &self->steps[i], text, most);
        if (!next.bytes)
            continue;
        memory_free(c, *memory);
        *memory = next.bytes;
        text->bytes = next.bytes;
        text->length = next.length;
        if (next.length > most)
            ctx_set_error(c, HP_ERROR_FILE,
                          "the tokenizer's normalizer makes a text over %d times as long, which is "
                          "the limit",
                          MOST_GROWTH);
    }
    return ctx_ok(c);
}
