/* Reads a pre-tokenizer as a list of regular expressions, and splits text with them. */
#include "tokenizer/pre_tokenizer.h"

#include <string.h>

/* The patterns of GPT-2, Llama 3 and Qwen2 mean the same to the faster engine, as do those of
 * Digits. */
static regex_syntax choose_engine(const pre_tokenizer *self, const char *text) {
    static const char *const PORTABLE[] = {
        GPT2_PATTERN,
        CL100K_PATTERN("\\p{N}{1,3}"),
        CL100K_PATTERN("\\p{N}"),
    };
    for (size_t i = 0; i < COUNT_OF(PORTABLE); i++)
        if (strcmp(text, PORTABLE[i]) == 0)
            return REGEX_PCRE2;
    return self->is_all_pcre2 ? REGEX_PCRE2 : REGEX_ONIGURUMA;
}

static bool add_pattern(pre_tokenizer *self, const config *step, const char *text,
                        regex_syntax syntax) {
    if (self->count == PRE_TOKENIZER_MAX_PATTERNS)
        return CTX_FAIL(step->c, HP_ERROR_FILE,
                        "%s: the pre_tokenizer is past the limit of %d patterns", step->path,
                        PRE_TOKENIZER_MAX_PATTERNS);
    self->texts[self->count] = syntax == REGEX_LITERAL ? NULL : memory_copy_text(step->c, text);
    return regex_compile(step->c, &self->patterns[self->count++], text, syntax, step->path);
}

static bool read_split(pre_tokenizer *self, const config *step) {
    config given = config_section(step, "pattern");
    const char *behavior = config_text(step, "behavior", "");
    bool is_literal = config_has(&given, "String");
    if (strcmp(behavior, "Isolated") != 0)
        return config_refuse(step, "a Split with the behavior", behavior);
    const char *text = config_text(&given, is_literal ? "String" : "Regex", "(");
    return config_refuse_switch(step, "invert") &&
           add_pattern(self, step, text, is_literal ? REGEX_LITERAL : choose_engine(self, text));
}

static bool read_step(pre_tokenizer *self, const config *step, bool is_last) {
    const char *type = config_text(step, "type", "null");
    bool is_byte_level = strcmp(type, "ByteLevel") == 0;
    if (is_last && !is_byte_level)
        return CTX_FAIL(step->c, HP_ERROR_FILE,
                        "%s: the pre_tokenizer ends with %s, not ByteLevel; only byte-level BPE is "
                        "supported",
                        step->path, type);
    if (is_last)
        return config_refuse_switch(step, "add_prefix_space") &&
               (!config_switch(step, "use_regex", true) ||
                add_pattern(self, step, GPT2_PATTERN, REGEX_PCRE2));
    if (strcmp(type, "Digits") == 0)
        return add_pattern(self, step,
                           config_switch(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+",
                           REGEX_PCRE2);
    if (strcmp(type, "Split") == 0)
        return read_split(self, step);
    return config_refuse(step, "before the last step, the pre_tokenizer", type);
}

bool pre_tokenizer_read(pre_tokenizer *self, const config *section) {
    size_t count = config_count(section, "pretokenizers");
    if (count == 0)
        read_step(self, section, true);
    for (size_t i = 0; i < count; i++) {
        config step = config_item(section, "pretokenizers", i);
        read_step(self, &step, i + 1 == count);
    }
    return ctx_ok(section->c);
}

void pre_tokenizer_destroy(hp_ctx *c, pre_tokenizer *self) {
    for (int i = 0; i < self->count; i++) {
        regex_destroy(&self->patterns[i]);
        memory_free(c, self->texts[i]);
    }
}

typedef struct split_call {
    const pre_tokenizer *how;
    word_visitor *visit;
    void *user;
} split_call;

static size_t next_character(const char *text, size_t length, size_t at) {
    do
        at++;
    while (at < length && ((uint8_t)text[at] & 0xC0) == 0x80);
    return at;
}

/* Splits with the patterns from `step` on. An empty match cuts too, and the search goes on a
 * character later. */
static bool split_from(hp_ctx *c, const split_call *self, int step, const char *text,
                       size_t length) {
    if (length == 0)
        return true;
    if (step == self->how->count)
        return self->visit(c, self->user, text, length);
    size_t done = 0;
    text_span found;
    for (size_t from = 0;
         from < length && regex_find(c, &self->how->patterns[step], text, length, from, &found);) {
        if (!split_from(c, self, step + 1, text + done, found.start - done) ||
            !split_from(c, self, step + 1, text + found.start, found.end - found.start))
            return false;
        done = found.end;
        from = found.end > found.start ? done : next_character(text, length, done);
    }
    return ctx_ok(c) && split_from(c, self, step + 1, text + done, length - done);
}

bool pre_tokenizer_split(hp_ctx *c, const pre_tokenizer *self, const char *text, size_t length,
                         word_visitor *visit, void *user) {
    return split_from(c, &(split_call){.how = self, .visit = visit, .user = user}, 0, text, length);
}
