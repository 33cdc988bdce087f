/* Finds a template's tags, controls the white space around them, and reads what is inside. */
#include "template/jinja/lexer.h"

#include <ctype.h>

#include "template/builtins/str_methods.h"
#include "template/jinja/literals.h"

typedef struct jinja_lexer {
    sandbox *box;
    py_str rest;
    bool is_at_line_start;
    jinja_token *tokens;
    size_t count;
    size_t capacity;
} jinja_lexer;

/* The byte that comes `ahead` bytes from now, or 0. */
static char peek(const jinja_lexer *self, size_t ahead) {
    return ahead < self->rest.length ? self->rest.bytes[ahead] : '\0';
}

static void advance(jinja_lexer *self, size_t length) {
    for (size_t at = 0; at < length; at++) {
        self->is_at_line_start = self->rest.bytes[at] == '\n';
        self->box->line += self->is_at_line_start;
    }
    self->rest = str_from(self->rest, length);
}

static bool skip(jinja_lexer *self, const char *text) {
    bool is_there = str_starts_with(self->rest, str_of(text));
    advance(self, is_there ? strlen(text) : 0);
    return is_there;
}

static void skip_space(jinja_lexer *self) {
    advance(self, self->rest.length - str_strip(self->box, self->rest, STR_LEFT, NULL).length);
}

/* Makes a token of the next `length` bytes. */
static jinja_token *take(jinja_lexer *self, jinja_token_kind kind, size_t length) {
    self->tokens = sandbox_reserve(self->box, self->tokens, &self->capacity, self->count + 1,
                                   sizeof *self->tokens);
    jinja_token *token = &self->tokens[self->count++];
    *token = (jinja_token){
        .kind = kind, .line = self->box->line, .text = str_slice(self->rest, 0, length)};
    advance(self, length);
    return token;
}

static bool is_sign(char byte) {
    return byte == '-' || byte == '+';
}

/* Takes the `length` bytes before a tag as text, but for the white space that the tag strips. */
static void take_text(jinja_lexer *self, size_t length) {
    py_str text = str_slice(self->rest, 0, length);
    char sign = peek(self, length + 2);
    size_t stripped = str_strip(self->box, text, STR_RIGHT, NULL).length;
    size_t kept = sign == '-' ? stripped : length;
    if (!is_sign(sign) && length < self->rest.length && peek(self, length + 1) != '{') {
        const char *line_end = memrchr(text.bytes + stripped, '\n', length - stripped);
        if (line_end)
            kept = (size_t)(line_end + 1 - text.bytes);
        else if (stripped == 0 && self->is_at_line_start)
            kept = 0;
    }
    if (kept > 0)
        take(self, JINJA_TEXT, kept);
    advance(self, length - kept);
}

/* Skips a tag's `end` if that is next, with its sign and the white space that it strips. */
static bool skip_tag_end(jinja_lexer *self, const char *end) {
    bool is_block = *end != '}';
    char sign = peek(self, 0);
    size_t sign_length = sign == '-' || (sign == '+' && is_block);
    if (!str_starts_with(str_from(self->rest, sign_length), str_of(end)))
        return false;
    advance(self, sign_length + strlen(end));
    if (sign == '-')
        skip_space(self);
    else if (sign != '+' && is_block)
        skip(self, "\n");
    return true;
}

static void skip_comment(jinja_lexer *self) {
    size_t length = str_find(self->box, self->rest, str_of("#}"));
    if (length == STR_NOT_FOUND)
        sandbox_fail(self->box, "a comment has no end");
    advance(self, length - (length > 0 && is_sign(peek(self, length - 1))));
    skip_tag_end(self, "#}");
}

/* If a text begins with a block that holds only `word`, gives the length before the block's end. */
static size_t match_lone_word(sandbox *box, py_str text, const char *word) {
    if (text.length < 3 || !str_starts_with(text, str_of("{%")))
        return 0;
    py_str rest = str_strip(box, str_from(text, 2 + is_sign(text.bytes[2])), STR_LEFT, NULL);
    if (!str_starts_with(rest, str_of(word)))
        return 0;
    rest = str_strip(box, str_from(rest, strlen(word)), STR_LEFT, NULL);
    size_t sign_length = rest.length > 0 && is_sign(*rest.bytes);
    return str_starts_with(str_from(rest, sign_length), str_of("%}")) ? text.length - rest.length
                                                                      : 0;
}

static void take_raw(jinja_lexer *self) {
    if (!skip(self, "%}")) /* trim_blocks spares the start of a raw block */
        skip_tag_end(self, "%}");
    for (size_t at = 0; at < self->rest.length; at++) {
        size_t length = match_lone_word(self->box, str_from(self->rest, at), "endraw");
        if (length > 0) {
            take_text(self, at);
            advance(self, length);
            skip_tag_end(self, "%}");
            return;
        }
    }
    sandbox_fail(self->box, "'raw' has no 'endraw'");
}

static bool is_in_name(char byte) {
    return isalnum((uint8_t)byte) || byte == '_' || (uint8_t)byte > INT8_MAX;
}

static size_t measure_name(py_str text) {
    size_t length = 0;
    for (size_t next = 0; next < text.length && is_in_name(text.bytes[next]); length = next)
        if (str_is_space(str_next(text, &next)))
            break;
    return length;
}

static size_t measure_operator(const jinja_lexer *self) {
    static const char SINGLE[] = "+-*/%~[](){}<>=.:|,;";
    if (peek(self, 1) && str_index_in(str_slice(self->rest, 0, 2), "// ** == != <= >=") >= 0)
        return 2;
    if (!str_byte_is_in(peek(self, 0), SINGLE))
        sandbox_fail(self->box, "unexpected character '%c'", peek(self, 0));
    return 1;
}

/* Takes a token inside a tag. Gives 1 if that opens a bracket, and -1 if it closes one. */
static int take_inside_tag(jinja_lexer *self) {
    char first = peek(self, 0);
    py_value literal;
    if (first == '"' || first == '\'' || isdigit((uint8_t)first)) {
        bool follows_dot = self->rest.bytes[-1] == '.';
        size_t length = isdigit((uint8_t)first)
                            ? literal_read_number(self->box, self->rest, follows_dot, &literal)
                            : literal_read_string(self->box, self->rest, &literal);
        take(self, JINJA_LITERAL, length)->literal = literal;
    } else if (is_in_name(first)) {
        take(self, JINJA_NAME, measure_name(self->rest));
    } else {
        take(self, JINJA_OPERATOR, measure_operator(self));
    }
    return (strchr("([{", first) != NULL) - (strchr(")]}", first) != NULL);
}

static void take_tag(jinja_lexer *self, bool is_block) {
    const char *end = is_block ? "%}" : "}}";
    int first_line = self->box->line;
    take(self, is_block ? JINJA_BLOCK_BEGIN : JINJA_PRINT_BEGIN, 2 + is_sign(peek(self, 2)));
    for (int open_brackets = 0;; open_brackets += take_inside_tag(self)) {
        skip_space(self);
        int line = self->box->line;
        if (open_brackets <= 0 && skip_tag_end(self, end)) {
            jinja_token *token = take(self, is_block ? JINJA_BLOCK_END : JINJA_PRINT_END, 0);
            token->line = line;
            token->text = str_of(end);
            return;
        }
        if (self->rest.length == 0) {
            self->box->line = first_line;
            sandbox_fail(self->box, "a tag has no '%s', or a bracket in it is not closed", end);
        }
    }
}

static size_t measure_text(py_str text) {
    for (size_t at = 0; at + 1 < text.length; at++)
        if (text.bytes[at] == '{' && str_byte_is_in(text.bytes[at + 1], "{%#"))
            return at;
    return text.length;
}

/* A copy with line feeds for all line ends, and without the one at its end. */
static py_str normalize_lines(sandbox *box, py_str source) {
    source.bytes = sandbox_copy(box, source.bytes, source.length);
    source = str_methods_replace(box, source, str_of("\r\n"), str_of("\n"), -1);
    source = str_methods_replace(box, source, str_of("\r"), str_of("\n"), -1);
    source.length -= str_ends_with(source, str_of("\n"));
    return source;
}

const jinja_token *jinja_tokenize(sandbox *box, py_str source) {
    jinja_lexer self = {.box = box, .rest = normalize_lines(box, source), .is_at_line_start = true};
    box->line = 1;
    for (take_text(&self, measure_text(self.rest)); self.rest.length > 0;
         take_text(&self, measure_text(self.rest))) {
        size_t raw_length = match_lone_word(box, self.rest, "raw");
        if (raw_length > 0) {
            advance(&self, raw_length);
            take_raw(&self);
        } else if (skip(&self, "{#")) {
            advance(&self, is_sign(peek(&self, 0)));
            skip_comment(&self);
        } else {
            take_tag(&self, peek(&self, 1) == '%');
        }
    }
    take(&self, JINJA_END_OF_TEMPLATE, 0);
    return self.tokens;
}
