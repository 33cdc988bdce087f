/* Parses a template's statements, and refuses by name the tags that are not supported. */
#include "template/jinja/parser.h"

#include "common/text/text.h"
#include "template/jinja/expression_parser.h"

typedef struct jinja_parser {
    token_stream tokens;
    bool is_in_loop; /* and in no block that a `break` cannot leave */
} jinja_parser;

static jinja_statement *parse_statement(jinja_parser *self);

static jinja_statement *create(jinja_parser *self, jinja_statement_kind kind) {
    sandbox *box = self->tokens.box;
    return SANDBOX_NEW(box, jinja_statement, .kind = kind, .line = box->line);
}

/* Parses the end of a tag and the statements after it, up to the name of a tag among `ends`. The
 * first of those closes the block. */
static jinja_statement *parse_body(jinja_parser *self, const char *ends) {
    token_stream *tokens = &self->tokens;
    int line = tokens->box->line;
    token_stream_skip(tokens, ":");
    token_stream_expect_kind(tokens, JINJA_BLOCK_END, "'%}'");
    jinja_statement *first = NULL;
    for (jinja_statement **end = &first;
         tokens->next->kind != JINJA_BLOCK_BEGIN || str_index_in(tokens->next[1].text, ends) < 0;
         end = &(*end)->next) {
        if (tokens->next->kind == JINJA_END_OF_TEMPLATE)
            token_stream_fail(
                tokens,
                phrase_format("'%.*s' for line %d", (int)strcspn(ends, " "), ends, line).text);
        *end = parse_statement(self);
    }
    token_stream_take(tokens);
    return first;
}

/* Parses a body whose output is captured, with the name of its closing tag. */
static jinja_statement *parse_captured_body(jinja_parser *self, const char *end) {
    bool was_in_loop = self->is_in_loop;
    self->is_in_loop = false;
    jinja_statement *body = parse_body(self, end);
    self->is_in_loop = was_in_loop;
    token_stream_take(&self->tokens);
    return body;
}

static jinja_expression *parse_variable(token_stream *tokens) {
    jinja_expression *node = expression_create(tokens, EXPRESSION_NAME, NULL);
    node->name = token_stream_expect_kind(tokens, JINJA_NAME, "a variable's name");
    return node;
}

static jinja_expression *parse_targets(token_stream *tokens);

/* Parses a name, a namespace's attribute, or targets in parentheses. */
static jinja_expression *parse_target(token_stream *tokens) {
    if (token_stream_skip(tokens, "(")) {
        sandbox_enter(tokens->box);
        jinja_expression *inside = parse_targets(tokens);
        sandbox_leave(tokens->box);
        token_stream_expect(tokens, ")");
        return inside;
    }
    jinja_expression *node = parse_variable(tokens);
    if (token_stream_skip(tokens, ".")) {
        node = expression_create(tokens, EXPRESSION_ATTRIBUTE, node);
        node->name = token_stream_expect_kind(tokens, JINJA_NAME, "an attribute's name");
    }
    return node;
}

static jinja_expression *parse_targets(token_stream *tokens) {
    jinja_expression *last = parse_target(tokens);
    if (!token_stream_sees(tokens, ","))
        return last;
    jinja_expression *node = expression_create(tokens, EXPRESSION_TUPLE, NULL);
    node->items = last;
    for (; token_stream_skip(tokens, ",") && !token_stream_sees(tokens, ")"); last = last->next)
        last->next = parse_target(tokens);
    return node;
}

/* An `elif` becomes an `if` that is alone in the `else` before it. */
static void parse_if(jinja_parser *self, jinja_statement *node) {
    token_stream *tokens = &self->tokens;
    tokens->open_conditions++;
    for (;; node = node->otherwise) {
        node->condition = expression_parse_tuple(tokens, false);
        node->body = parse_body(self, "endif elif else");
        if (!token_stream_skip(tokens, "elif"))
            break;
        node->otherwise = create(self, STATEMENT_IF);
    }
    if (token_stream_skip(tokens, "else"))
        node->otherwise = parse_body(self, "endif");
    token_stream_take(tokens);
    tokens->open_conditions--;
}

static void parse_for(jinja_parser *self, jinja_statement *node) {
    token_stream *tokens = &self->tokens;
    node->target = parse_targets(tokens);
    token_stream_expect(tokens, "in");
    node->value = expression_parse_tuple(tokens, false);
    if (token_stream_skip(tokens, "if"))
        node->condition = expression_parse(tokens);
    if (token_stream_sees(tokens, "recursive"))
        sandbox_fail(tokens->box, "a 'recursive' loop is not supported");
    bool was_in_loop = self->is_in_loop;
    self->is_in_loop = true;
    node->body = parse_body(self, "endfor else");
    self->is_in_loop = was_in_loop;
    if (token_stream_skip(tokens, "else"))
        node->otherwise = parse_body(self, "endfor");
    token_stream_take(tokens);
}

static jinja_expression *parse_more_filters(token_stream *tokens, jinja_expression *first) {
    while (token_stream_skip(tokens, "|"))
        first = expression_parse_filter(tokens, first);
    return first;
}

static void parse_set(jinja_parser *self, jinja_statement *node) {
    node->target = parse_targets(&self->tokens);
    if (token_stream_skip(&self->tokens, "=")) {
        node->value = expression_parse_tuple(&self->tokens, true);
        return;
    }
    node->kind = STATEMENT_SET_BLOCK;
    node->value = parse_more_filters(&self->tokens, NULL);
    node->body = parse_captured_body(self, "endset");
}

static void parse_filter(jinja_parser *self, jinja_statement *node) {
    node->value = parse_more_filters(&self->tokens, expression_parse_filter(&self->tokens, NULL));
    node->body = parse_captured_body(self, "endfilter");
}

static void parse_with(jinja_parser *self, jinja_statement *node) {
    token_stream *tokens = &self->tokens;
    node->target = expression_create(tokens, EXPRESSION_TUPLE, NULL);
    node->value = expression_create(tokens, EXPRESSION_TUPLE, NULL);
    jinja_expression **target = &node->target->items;
    jinja_expression **value = &node->value->items;
    for (bool is_first = true; tokens->next->kind != JINJA_BLOCK_END; is_first = false) {
        if (!is_first)
            token_stream_expect(tokens, ",");
        *target = parse_target(tokens);
        target = &(*target)->next;
        token_stream_expect(tokens, "=");
        *value = expression_parse(tokens);
        value = &(*value)->next;
    }
    node->body = parse_body(self, "endwith");
    token_stream_take(tokens);
}

static void parse_macro(jinja_parser *self, jinja_statement *node) {
    token_stream *tokens = &self->tokens;
    node->target = parse_variable(tokens);
    token_stream_expect(tokens, "(");
    for (jinja_expression **end = &node->value; !token_stream_skip(tokens, ")");
         end = &(*end)->next) {
        if (node->value)
            token_stream_expect(tokens, ",");
        *end = parse_variable(tokens);
        (*end)->kind = EXPRESSION_KEYWORD;
        if (token_stream_skip(tokens, "="))
            (*end)->right = expression_parse(tokens);
    }
    node->body = parse_captured_body(self, "endmacro");
}

static void parse_generation(jinja_parser *self, jinja_statement *node) {
    node->body = parse_captured_body(self, "endgeneration");
}

static void parse_loop_control(jinja_parser *self, jinja_statement *node) {
    if (!self->is_in_loop)
        sandbox_fail(self->tokens.box, "'%s' is not directly inside a loop",
                     node->kind == STATEMENT_BREAK ? "break" : "continue");
}

/* Each function parses from after the tag's name to before the last "%}". */
static const struct {
    const char *name;
    jinja_statement_kind kind;
    void (*parse)(jinja_parser *self, jinja_statement *node);
} TAGS[] = {{"if", STATEMENT_IF, parse_if},
            {"for", STATEMENT_FOR, parse_for},
            {"set", STATEMENT_SET, parse_set},
            {"filter", STATEMENT_FILTER, parse_filter},
            {"with", STATEMENT_WITH, parse_with},
            {"macro", STATEMENT_MACRO, parse_macro},
            {"generation", STATEMENT_GENERATION, parse_generation},
            {"break", STATEMENT_BREAK, parse_loop_control},
            {"continue", STATEMENT_CONTINUE, parse_loop_control}};

static jinja_statement *parse_block(jinja_parser *self) {
    sandbox *box = self->tokens.box;
    py_str name = token_stream_expect_kind(&self->tokens, JINJA_NAME, "a tag's name");
    for (size_t i = 0; i < COUNT_OF(TAGS); i++) {
        if (!str_is(name, TAGS[i].name))
            continue;
        jinja_statement *node = create(self, TAGS[i].kind);
        sandbox_enter(box);
        TAGS[i].parse(self, node);
        sandbox_leave(box);
        token_stream_expect_kind(&self->tokens, JINJA_BLOCK_END, "'%}'");
        return node;
    }
    bool closes = str_starts_with(name, str_of("end")) || str_index_in(name, "elif else") >= 0;
    sandbox_fail(box, "the tag '%.*s' %s", STR_SHOWN(name),
                 closes ? "does not belong to the block that is open" : "is not supported");
}

static jinja_statement *parse_statement(jinja_parser *self) {
    token_stream *tokens = &self->tokens;
    const jinja_token *first = token_stream_take(tokens);
    if (first->kind == JINJA_BLOCK_BEGIN)
        return parse_block(self);
    jinja_statement *node = create(self, STATEMENT_PRINT);
    if (first->kind == JINJA_TEXT) {
        node->value = expression_create(tokens, EXPRESSION_CONSTANT, NULL);
        node->value->constant = py_text(first->text);
    } else {
        node->value = expression_parse_tuple(tokens, true);
        token_stream_expect_kind(tokens, JINJA_PRINT_END, "'}}'");
    }
    return node;
}

const jinja_statement *jinja_parse(sandbox *box, py_str source) {
    jinja_parser self = {.tokens = {.box = box, .next = jinja_tokenize(box, source)}};
    jinja_statement *first = NULL;
    for (jinja_statement **end = &first; self.tokens.next->kind != JINJA_END_OF_TEMPLATE;
         end = &(*end)->next)
        *end = parse_statement(&self);
    return first;
}
