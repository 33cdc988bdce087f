/* Compiles and runs a regular expression with Oniguruma or PCRE2. */
#include "tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <oniguruma.h>
#include <pcre2.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define UNUSABLE "%s: cannot use the pattern %.200s: %s"

static void initialize_oniguruma(void) {
    onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1);
}

static bool compile_oniguruma(hp_ctx *c, regex *self, const char *text, const char *path) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_oniguruma);
    const OnigUChar *start = (const OnigUChar *)text;
    OnigErrorInfo place;
    int status = onig_new(&self->oniguruma, start, start + strlen(text), ONIG_OPTION_NONE,
                          ONIG_ENCODING_UTF8, ONIG_SYNTAX_ONIGURUMA, &place);
    if (status != ONIG_NORMAL) {
        OnigUChar reason[ONIG_MAX_ERROR_MESSAGE_LEN];
        onig_error_code_to_str(reason, status, &place);
        return CTX_FAIL(c, HP_ERROR_FILE, UNUSABLE, path, text, (const char *)reason);
    }
    self->region = onig_region_new();
    return self->region || CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for a pattern");
}

/* PCRE2's \s also takes U+180E, which to Oniguruma is no space. */
static bool spell_out_spaces(const char *text, char out[REGEX_LONGEST]) {
    out[0] = '\0';
    for (const char *at = text; *at; at++) {
        bool is_escape = at[0] == '\\' && at[1];
        if (is_escape && (at[1] == 's' || at[1] == 'S'))
            text_append(out, REGEX_LONGEST, "\\%c{White_Space}", at[1] == 's' ? 'p' : 'P');
        else
            text_append(out, REGEX_LONGEST, "%.*s", 1 + is_escape, at);
        at += is_escape;
    }
    return strlen(out) + 1 < REGEX_LONGEST;
}

static bool compile_pcre2(hp_ctx *c, regex *self, const char *text, const char *path) {
    char spelled[REGEX_LONGEST];
    if (!spell_out_spaces(text, spelled))
        return CTX_FAIL(c, HP_ERROR_FILE, UNUSABLE, path, text, "it is too long");
    int error;
    self->pcre2 = pcre2_compile((PCRE2_SPTR)spelled, PCRE2_ZERO_TERMINATED,
                                PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                                &error, &(PCRE2_SIZE){0}, NULL);
    if (!self->pcre2) {
        phrase reason;
        pcre2_get_error_message(error, (PCRE2_UCHAR *)reason.text, sizeof reason.text);
        return CTX_FAIL(c, HP_ERROR_FILE, UNUSABLE, path, text, reason.text);
    }
    pcre2_jit_compile(self->pcre2, PCRE2_JIT_COMPLETE); /* without it, it is only slower */
    self->match = pcre2_match_data_create(1, NULL);
    return self->match || CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for a pattern");
}

bool regex_compile(hp_ctx *c, regex *self, const char *text, regex_syntax syntax,
                   const char *path) {
    *self = (regex){.syntax = syntax};
    if (strlen(text) >= REGEX_LONGEST)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has a pattern of %zu bytes; the limit is %d", path,
                        strlen(text), REGEX_LONGEST - 1);
    self->text = strdup(text);
    if (!self->text)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for a pattern");
    if (syntax == REGEX_PCRE2)
        return compile_pcre2(c, self, text, path);
    return syntax == REGEX_LITERAL || compile_oniguruma(c, self, text, path);
}

bool regex_equals(const regex *self, const char *text, bool is_literal) {
    return self->text && (self->syntax == REGEX_LITERAL) == is_literal &&
           strcmp(self->text, text) == 0;
}

const char *regex_read_pattern(const config *step, bool *is_literal) {
    config given = config_section(step, "pattern");
    *is_literal = config_has(&given, "String");
    if (!*is_literal && !config_has(&given, "Regex"))
        ctx_set_error(step->c, HP_ERROR_FILE, "%s: a pattern must have a String or a Regex",
                      step->path);
    return config_text(&given, *is_literal ? "String" : "Regex", "");
}

void regex_destroy(regex *self) {
    free(self->text);
    onig_free(self->oniguruma);
    if (self->region)
        onig_region_free(self->region, true);
    pcre2_code_free(self->pcre2);
    pcre2_match_data_free(self->match);
}

static bool give_up(hp_ctx *c, const char *engine, int error) {
    return CTX_FAIL(c, HP_ERROR_FILE, "the tokenizer's pattern gives up on this text (%s error %d)",
                    engine, error);
}

static bool find_with_pcre2(hp_ctx *c, const regex *self, const char *text, size_t length,
                            size_t from, text_span *out) {
    int result = pcre2_match(self->pcre2, (PCRE2_SPTR)text, length, from,
                             PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, self->match, NULL);
    if (result < 0)
        return result != PCRE2_ERROR_NOMATCH && give_up(c, "PCRE2", result);
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(self->match);
    *out = (text_span){.start = found[0], .end = found[1]};
    return true;
}

static bool find_with_oniguruma(hp_ctx *c, const regex *self, text_piece text, size_t from,
                                text_span *out) {
    const OnigUChar *start = (const OnigUChar *)text.bytes;
    const OnigUChar *end = start + text.length;
    OnigOptionType options = text.origin == ORIGIN_CONTINUED
                                 ? ONIG_OPTION_NOTBOL | ONIG_OPTION_NOT_BEGIN_STRING
                                 : ONIG_OPTION_NONE;
    int result = onig_search(self->oniguruma, start, end, start + from, end, self->region, options);
    if (result < 0)
        return result != ONIG_MISMATCH && give_up(c, "Oniguruma", result);
    *out = (text_span){.start = (size_t)self->region->beg[0], .end = (size_t)self->region->end[0]};
    return true;
}

static bool find_literal(const regex *self, text_piece text, size_t from, text_span *out) {
    size_t length = strlen(self->text);
    const char *found = memmem(text.bytes + from, text.length - from, self->text, length);
    if (!found)
        return false;
    size_t start = (size_t)(found - text.bytes);
    *out = (text_span){.start = start, .end = start + length};
    return true;
}

static bool find(hp_ctx *c, const regex *self, text_piece text, size_t from, text_span *out) {
    if (self->syntax == REGEX_PCRE2)
        return from < text.length && find_with_pcre2(c, self, text.bytes, text.length, from, out);
    return self->syntax == REGEX_LITERAL ? find_literal(self, text, from, out)
                                         : find_with_oniguruma(c, self, text, from, out);
}

bool regex_find(hp_ctx *c, const regex *self, const char *text, size_t length, size_t from,
                text_span *out) {
    return find(c, self, (text_piece){.bytes = text, .length = length}, from, out);
}

bool regex_search_next(hp_ctx *c, regex_search *self, text_span *out) {
    while (self->from <= self->text.length && find(c, self->pattern, self->text, self->from, out)) {
        self->follows_match = !self->follows_match || out->end > self->from;
        if (self->follows_match) {
            self->from = out->end;
            return true;
        }
        self->from = end_of_character(self->text.bytes, self->text.length, self->from);
    }
    return false;
}

phrase regex_versions(void) {
    phrase unicode = {""};
    pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, unicode.text);
    return phrase_format("Unicode %s, Oniguruma %s", unicode.text, onig_version());
}
