/* Every supported pre-tokenizer is a regular expression. */
#include "io/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

enum { LONGEST_PATTERN = 16384 };

/* What ByteLevel implies. */
#define GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* PCRE2's \s also takes U+180E, which to Hugging Face's engine is no space. */
static bool translate(const char *pattern, char translated[LONGEST_PATTERN]) {
    translated[0] = '\0';
    for (const char *at = pattern; *at; at++) {
        bool is_escape = at[0] == '\\' && at[1];
        if (is_escape && (at[1] == 's' || at[1] == 'S'))
            text_append(translated, LONGEST_PATTERN, "\\%c{White_Space}", at[1] == 's' ? 'p' : 'P');
        else
            text_append(translated, LONGEST_PATTERN, "%.*s", 1 + is_escape, at);
        at += is_escape;
    }
    return strlen(translated) + 1 < LONGEST_PATTERN;
}

static bool add_pattern(splitter *self, const config *step, const char *pattern, bool is_literal) {
    char translated[LONGEST_PATTERN];
    if (self->count == SPLITTER_MAX_PATTERNS || !translate(pattern, translated))
        return CTX_FAIL(step->c, HP_ERROR_FILE,
                        "%s: the pre_tokenizer is past the limit of %d patterns of %d bytes",
                        step->path, SPLITTER_MAX_PATTERNS, LONGEST_PATTERN);
    if (!is_literal && (strstr(pattern, "&&") || strstr(pattern, "\\h") || strstr(pattern, "\\H")))
        return config_refuse(step, "a pattern with && or \\h, as in", pattern);
    int error;
    pcre2_code *compiled = pcre2_compile(
        (PCRE2_SPTR)(is_literal ? pattern : translated), PCRE2_ZERO_TERMINATED,
        PCRE2_UTF |
            (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C),
        &error, &(PCRE2_SIZE){0}, NULL);
    if (!compiled) {
        phrase reason;
        pcre2_get_error_message(error, (PCRE2_UCHAR *)reason.text, sizeof reason.text);
        return CTX_FAIL(step->c, HP_ERROR_FILE, "%s: cannot use the pattern %.200s: %s", step->path,
                        pattern, reason.text);
    }
    pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE); /* without it, it is only slower */
    self->patterns[self->count++] = compiled;
    return true;
}

static bool read_split(splitter *self, const config *step) {
    config pattern = config_section(step, "pattern");
    const char *behavior = config_text(step, "behavior", "");
    bool is_literal = config_has(&pattern, "String");
    if (strcmp(behavior, "Isolated") != 0)
        return config_refuse(step, "a Split with the behavior", behavior);
    return config_refuse_switch(step, "invert") &&
           add_pattern(self, step, config_text(&pattern, is_literal ? "String" : "Regex", "("),
                       is_literal);
}

static bool read_step(splitter *self, const config *step, bool is_last) {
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
                add_pattern(self, step, GPT2_PATTERN, false));
    if (strcmp(type, "Digits") == 0)
        return add_pattern(self, step,
                           config_switch(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+",
                           false);
    if (strcmp(type, "Split") == 0)
        return read_split(self, step);
    return config_refuse(step, "before the last step, the pre_tokenizer", type);
}

bool splitter_read(splitter *self, const config *pre_tokenizer) {
    size_t count = config_count(pre_tokenizer, "pretokenizers");
    if (count == 0)
        read_step(self, pre_tokenizer, true);
    for (size_t i = 0; i < count; i++) {
        config step = config_item(pre_tokenizer, "pretokenizers", i);
        read_step(self, &step, i + 1 == count);
    }
    self->match = pcre2_match_data_create(1, NULL);
    return self->match ? ctx_ok(pre_tokenizer->c)
                       : CTX_FAIL(pre_tokenizer->c, HP_ERROR_MEMORY, "out of memory for a pattern");
}

void splitter_destroy(splitter *self) {
    for (int i = 0; i < self->count; i++)
        pcre2_code_free(self->patterns[i]);
    pcre2_match_data_free(self->match);
}

typedef struct splitting {
    const splitter *how;
    word_visitor *visit;
    void *user;
} splitting;

static bool split_from(hp_ctx *c, const splitting *self, int step, const char *text,
                       size_t length) {
    if (length == 0)
        return true;
    if (step == self->how->count)
        return self->visit(c, self->user, text, length);
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(self->how->match);
    for (size_t at = 0; at < length;) {
        int result = pcre2_match(self->how->patterns[step], (PCRE2_SPTR)text, length, at,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, self->how->match, NULL);
        if (result < 0 && result != PCRE2_ERROR_NOMATCH)
            return CTX_FAIL(c, HP_ERROR_FILE,
                            "the tokenizer's pattern gives up on this text (PCRE2 error %d)",
                            result);
        size_t start = result < 0 ? length : found[0];
        size_t end = result < 0 ? length : found[1];
        if (!split_from(c, self, step + 1, text + at, start - at) ||
            !split_from(c, self, step + 1, text + start, end - start))
            return false;
        at = end;
    }
    return true;
}

bool splitter_run(hp_ctx *c, const splitter *self, const char *text, size_t length,
                  word_visitor *visit, void *user) {
    return split_from(c, &(splitting){self, visit, user}, 0, text, length);
}

phrase splitter_unicode_version(void) {
    phrase version = {""};
    pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, version.text);
    return version;
}
