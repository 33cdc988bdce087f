/* Reads a pre-tokenizer as a list of patterns, and splits text with them. */
#include "tokenizer/pre_tokenizer.h"

#include <string.h>

#include "tokenizer/text_buffer.h"

/* ---- Reading ---- */

/* These patterns match every character, and mean the same to the faster engine. */
static bool is_well_known(const char *text) {
    static const char *const PATTERNS[] = {GPT2_PATTERN, CL100K_PATTERN("\\p{N}{1,3}"),
                                           CL100K_PATTERN("\\p{N}"), TEKKEN_PATTERN};
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        if (strcmp(text, PATTERNS[i]) == 0)
            return true;
    return false;
}

/* The index of a key's value among `count` names. It refuses any other. */
static int read_choice(const config *step, const char *key, const char *otherwise,
                       const char *const *names, int count) {
    const char *given = config_text(step, key, otherwise);
    for (int i = 0; i < count; i++)
        if (strcmp(given, names[i]) == 0)
            return i;
    config_refuse(step, phrase_format("a %s with the %s", config_text(step, "type", ""), key).text,
                  given);
    return 0;
}

static bool add_step(pre_tokenizer *self, const config *file, pre_tokenizer_step step,
                     const char *pattern, regex_syntax syntax) {
    if (self->count == PRE_TOKENIZER_MAX_STEPS)
        return CTX_FAIL(file->c, HP_ERROR_FILE,
                        "%s: the pre_tokenizer is past the limit of %d patterns", file->path,
                        PRE_TOKENIZER_MAX_STEPS);
    pre_tokenizer_step *added = &self->steps[self->count++];
    *added = step;
    return regex_compile(file->c, &added->pattern, pattern, syntax, file->path);
}

static bool add_isolating(pre_tokenizer *self, const config *file, const char *pattern) {
    pre_tokenizer_step step = {.splits = true, .behavior = SPLIT_ISOLATED};
    return add_step(self, file, step, pattern, REGEX_PCRE2);
}

static bool read_split(pre_tokenizer *self, const config *step) {
    static const char *const BEHAVIORS[] = {[SPLIT_ISOLATED] = "Isolated",
                                            [SPLIT_REMOVED] = "Removed",
                                            [SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
                                            [SPLIT_MERGED_WITH_NEXT] = "MergedWithNext"};
    bool is_literal;
    const char *pattern = regex_read_pattern(step, &is_literal);
    pre_tokenizer_step split = {
        .splits = true,
        .behavior = (split_behavior)read_choice(step, "behavior", "", BEHAVIORS, SPLIT_BEHAVIORS),
        .is_inverted = config_switch(step, "invert", false)};
    if (is_literal)
        return add_step(self, step, split, pattern, REGEX_LITERAL);
    bool is_known = is_well_known(pattern);
    if (is_known && split.behavior == SPLIT_REMOVED && split.is_inverted)
        return add_isolating(self, step, pattern); /* there is nothing to remove */
    return add_step(self, step, split, pattern,
                    is_known || self->is_all_pcre2 ? REGEX_PCRE2 : REGEX_ONIGURUMA);
}

/* Older files have add_prefix_space in place of a scheme. */
prepend_scheme pre_tokenizer_read_scheme(const config *metaspace) {
    static const char *const SCHEMES[] = {
        [PREPEND_NEVER] = "never", [PREPEND_FIRST] = "first", [PREPEND_ALWAYS] = "always"};
    if (!config_switch(metaspace, "add_prefix_space", true))
        return PREPEND_NEVER;
    return (prepend_scheme)read_choice(metaspace, "prepend_scheme", "always", SCHEMES,
                                       PREPEND_SCHEMES);
}

static bool read_metaspace(pre_tokenizer *self, const config *step) {
    const char *replacement = config_text(step, "replacement", METASPACE);
    if (end_of_character(replacement, strlen(replacement), 0) != strlen(replacement))
        return CTX_FAIL(step->c, HP_ERROR_FILE,
                        "%s: Metaspace's replacement must be one character, not \"%.60s\"",
                        step->path, replacement);
    pre_tokenizer_step metaspace = {.is_metaspace = true,
                                    .scheme = pre_tokenizer_read_scheme(step),
                                    .splits = config_switch(step, "split", true),
                                    .behavior = SPLIT_MERGED_WITH_NEXT};
    return add_step(self, step, metaspace, replacement, REGEX_LITERAL);
}

bool pre_tokenizer_add_metaspace(pre_tokenizer *self, const config *file, prepend_scheme scheme) {
    pre_tokenizer_step metaspace = {.is_metaspace = true, .scheme = scheme};
    return add_step(self, file, metaspace, METASPACE, REGEX_LITERAL);
}

static bool read_step(pre_tokenizer *self, const config *step, const char *type) {
    if (self->is_byte_level)
        return config_refuse(step, "after ByteLevel, the pre_tokenizer", type);
    if (strcmp(type, "ByteLevel") == 0) {
        self->is_byte_level = true;
        return config_refuse_switch(step, "add_prefix_space") &&
               (!config_switch(step, "use_regex", true) || add_isolating(self, step, GPT2_PATTERN));
    }
    if (strcmp(type, "Digits") == 0)
        return add_isolating(
            self, step, config_switch(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+");
    if (strcmp(type, "Split") == 0)
        return read_split(self, step);
    if (strcmp(type, "Metaspace") == 0)
        return read_metaspace(self, step);
    return config_refuse(step, "the pre_tokenizer", type);
}

bool pre_tokenizer_read(pre_tokenizer *self, const config *section) {
    const char *type = config_text(section, "type", "Sequence");
    if (strcmp(type, "Sequence") != 0)
        return read_step(self, section, type) && ctx_ok(section->c);
    for (size_t i = 0; i < config_count(section, "pretokenizers") && ctx_ok(section->c); i++) {
        config inner = config_item(section, "pretokenizers", i);
        pre_tokenizer_read(self, &inner);
    }
    return ctx_ok(section->c);
}

void pre_tokenizer_clear(pre_tokenizer *self) {
    for (int i = 0; i < self->count; i++)
        regex_destroy(&self->steps[i].pattern);
    *self = (pre_tokenizer){0};
}

/* ---- Splitting ---- */

typedef struct split_call {
    const pre_tokenizer *how;
    word_visitor *visit;
    void *user;
} split_call;

/* One step on its way through a piece, which it sees as matches and the parts between them. */
typedef struct split_pass {
    const split_call *call;
    int step;
    text_piece text;
    text_span held;     /* the last part, which the next may yet join */
    bool held_is_match; /* of its last part */
} split_pass;

static bool split_from(hp_ctx *c, const split_call *call, int step, text_piece text);

static bool pass_on_held(hp_ctx *c, const split_pass *self) {
    return self->held.start == self->held.end ||
           split_from(c, self->call, self->step + 1,
                      text_piece_part(self->text, self->held.start, self->held.end));
}

static bool take_part(hp_ctx *c, split_pass *self, text_span part, bool is_found) {
    const pre_tokenizer_step *step = &self->call->how->steps[self->step];
    bool is_match = is_found != step->is_inverted;
    bool joins = is_match != self->held_is_match &&
                 step->behavior == (is_match ? SPLIT_MERGED_WITH_PREVIOUS : SPLIT_MERGED_WITH_NEXT);
    if (!joins && !pass_on_held(c, self))
        return false;
    if (!joins)
        self->held.start = is_match && step->behavior == SPLIT_REMOVED ? part.end : part.start;
    self->held.end = part.end;
    self->held_is_match = is_match;
    return true;
}

/* An empty match splits too. */
static bool split_at_matches(hp_ctx *c, const split_call *call, int step, text_piece text) {
    regex_search search = {.pattern = &call->how->steps[step].pattern, .text = text};
    split_pass pass = {.call = call, .step = step, .text = text};
    text_span between = {0};
    for (text_span found; regex_search_next(c, &search, &found); between.start = found.end) {
        between.end = found.start;
        if ((between.start < between.end && !take_part(c, &pass, between, false)) ||
            !take_part(c, &pass, found, true))
            return false;
    }
    between.end = text.length;
    return ctx_ok(c) && (between.start == between.end || take_part(c, &pass, between, false)) &&
           pass_on_held(c, &pass);
}

static bool needs_prefix(const pre_tokenizer_step *metaspace, text_piece text) {
    const char *space = metaspace->pattern.text;
    bool has_space = text.bytes[0] == ' ' || (text.length >= strlen(space) &&
                                              memcmp(text.bytes, space, strlen(space)) == 0);
    if (has_space || text.origin == ORIGIN_CONTINUED)
        return false;
    return metaspace->scheme == PREPEND_ALWAYS ||
           (metaspace->scheme == PREPEND_FIRST && text.origin == ORIGIN_TEXT);
}

static bool apply_metaspace(hp_ctx *c, const split_call *call, int step, text_piece text) {
    const pre_tokenizer_step *metaspace = &call->how->steps[step];
    const char *space = metaspace->pattern.text;
    text_buffer written = {0};
    if (text_buffer_reserve(c, &written, 2 * text.length) &&
        text_buffer_add(c, &written, space, needs_prefix(metaspace, text) ? strlen(space) : 0) &&
        text_buffer_add_replacing(c, &written, text.bytes, text.length, " ", space)) {
        text.bytes = written.bytes;
        text.length = written.length;
        if (metaspace->splits)
            split_at_matches(c, call, step, text);
        else
            split_from(c, call, step + 1, text);
    }
    memory_free(c, written.bytes);
    return ctx_ok(c);
}

/* Applies the steps from `step` on to a text that is not empty. */
static bool split_from(hp_ctx *c, const split_call *call, int step, text_piece text) {
    if (step == call->how->count)
        return call->visit(c, call->user, text);
    return call->how->steps[step].is_metaspace ? apply_metaspace(c, call, step, text)
                                               : split_at_matches(c, call, step, text);
}

bool pre_tokenizer_split(hp_ctx *c, const pre_tokenizer *self, text_piece text, word_visitor *visit,
                         void *user) {
    return text.length == 0 ||
           split_from(c, &(split_call){.how = self, .visit = visit, .user = user}, 0, text);
}
