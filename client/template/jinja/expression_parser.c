/* A recursive descent through Jinja's expressions, with Jinja's own precedence: a filter binds more
 * tightly than any binary operator, and ~ more tightly than +. */
#include "template/jinja/expression_parser.h"

#include "template/builtins/filters.h"
#include "template/builtins/predicates.h"
#include "template/values/output.h"

typedef enum jinja_precedence {
    PRECEDENCE_COMPARISON,
    PRECEDENCE_SUM,
    PRECEDENCE_CONCATENATION,
    PRECEDENCE_PRODUCT,
    PRECEDENCE_POWER,
    PRECEDENCE_UNARY
} jinja_precedence;

static const struct {
    const char *text;
    jinja_precedence precedence;
    py_operator operation;
} OPERATORS[] = {
    {"==", PRECEDENCE_COMPARISON, PY_EQUAL},     {"!=", PRECEDENCE_COMPARISON, PY_NOT_EQUAL},
    {"<", PRECEDENCE_COMPARISON, PY_LESS},       {"<=", PRECEDENCE_COMPARISON, PY_LESS_OR_EQUAL},
    {">", PRECEDENCE_COMPARISON, PY_GREATER},    {">=", PRECEDENCE_COMPARISON, PY_GREATER_OR_EQUAL},
    {"in", PRECEDENCE_COMPARISON, PY_IN},        {"+", PRECEDENCE_SUM, PY_ADD},
    {"-", PRECEDENCE_SUM, PY_SUBTRACT},          {"~", PRECEDENCE_CONCATENATION, PY_CONCATENATE},
    {"*", PRECEDENCE_PRODUCT, PY_MULTIPLY},      {"/", PRECEDENCE_PRODUCT, PY_DIVIDE},
    {"//", PRECEDENCE_PRODUCT, PY_FLOOR_DIVIDE}, {"%", PRECEDENCE_PRODUCT, PY_MODULO},
    {"**", PRECEDENCE_POWER, PY_POWER}};

jinja_expression *expression_create(token_stream *tokens, jinja_expression_kind kind,
                                    jinja_expression *left) {
    return SANDBOX_NEW(tokens->box, jinja_expression, .kind = kind, .line = tokens->box->line,
                       .left = left);
}

static jinja_expression *create_constant(token_stream *tokens, py_value constant) {
    jinja_expression *node = expression_create(tokens, EXPRESSION_CONSTANT, NULL);
    node->constant = constant;
    return node;
}

/* Whether an item comes next in a list that ends with `closer`, which is taken otherwise. */
static bool has_item(token_stream *tokens, const jinja_expression *list, const char *closer) {
    if (list->items && !token_stream_skip(tokens, ",")) {
        token_stream_expect(tokens, closer);
        return false;
    }
    return !token_stream_skip(tokens, closer);
}

static jinja_expression *parse_items(token_stream *tokens, jinja_expression_kind kind,
                                     const char *closer) {
    jinja_expression *node = expression_create(tokens, kind, NULL);
    for (jinja_expression **end = &node->items; has_item(tokens, node, closer);
         end = &(*end)->next) {
        *end = expression_parse(tokens);
        if (kind == EXPRESSION_DICT) {
            token_stream_expect(tokens, ":");
            end = &(*end)->next;
            *end = expression_parse(tokens);
        }
    }
    return node;
}

static jinja_expression *parse_name(token_stream *tokens) {
    py_str name = token_stream_expect_kind(tokens, JINJA_NAME, "an expression");
    int truth = str_index_in(name, "false true False True");
    if (truth >= 0)
        return create_constant(tokens, py_bool(truth % 2));
    if (str_index_in(name, "none None") >= 0)
        return create_constant(tokens, py_none());
    jinja_expression *node = expression_create(tokens, EXPRESSION_NAME, NULL);
    node->name = name;
    return node;
}

static jinja_expression *parse_primary(token_stream *tokens) {
    if (tokens->next->kind == JINJA_LITERAL) {
        py_value literal = token_stream_take(tokens)->literal;
        while (literal.type == PY_STR && tokens->next->literal.type == PY_STR)
            literal = output_concatenate(tokens->box, literal, token_stream_take(tokens)->literal);
        return create_constant(tokens, literal);
    }
    if (token_stream_skip(tokens, "["))
        return parse_items(tokens, EXPRESSION_LIST, "]");
    if (token_stream_skip(tokens, "{"))
        return parse_items(tokens, EXPRESSION_DICT, "}");
    if (!token_stream_skip(tokens, "("))
        return parse_name(tokens);
    jinja_expression *inside = token_stream_sees(tokens, ")")
                                   ? expression_create(tokens, EXPRESSION_TUPLE, NULL)
                                   : expression_parse_tuple(tokens, true);
    token_stream_expect(tokens, ")");
    return inside;
}

static jinja_expression *parse_argument(token_stream *tokens) {
    jinja_expression *node;
    if (token_stream_skip(tokens, "*")) {
        node = expression_create(tokens, EXPRESSION_STAR, NULL);
    } else if (token_stream_skip(tokens, "**")) {
        node = expression_create(tokens, EXPRESSION_DOUBLE_STAR, NULL);
    } else if (tokens->next->kind == JINJA_NAME && jinja_token_is(tokens->next + 1, "=")) {
        node = expression_create(tokens, EXPRESSION_KEYWORD, NULL);
        node->name = token_stream_take(tokens)->text;
        token_stream_take(tokens);
    } else {
        return expression_parse(tokens);
    }
    node->right = expression_parse(tokens);
    return node;
}

/* Parses what follows the "(" of a call into the node's items. */
static jinja_expression *parse_arguments(token_stream *tokens, jinja_expression *node) {
    for (jinja_expression **end = &node->items; has_item(tokens, node, ")"); end = &(*end)->next)
        *end = parse_argument(tokens);
    return node;
}

static jinja_expression *parse_call(token_stream *tokens, jinja_expression *function) {
    return parse_arguments(tokens, expression_create(tokens, EXPRESSION_CALL, function));
}

static jinja_expression *parse_bound(token_stream *tokens) {
    bool is_left_out = token_stream_sees(tokens, ":") || token_stream_sees(tokens, "]");
    return is_left_out ? create_constant(tokens, py_none()) : expression_parse(tokens);
}

static jinja_expression *parse_subscript(token_stream *tokens, jinja_expression *whole) {
    jinja_expression *node = expression_create(tokens, EXPRESSION_SUBSCRIPT, whole);
    jinja_expression *first = parse_bound(tokens);
    if (token_stream_skip(tokens, ":")) {
        node->kind = EXPRESSION_SLICE;
        node->items = first;
        first->next = parse_bound(tokens);
        first->next->next = token_stream_skip(tokens, ":") ? parse_bound(tokens)
                                                           : create_constant(tokens, py_none());
    } else {
        node->right = first;
    }
    token_stream_expect(tokens, "]");
    return node;
}

static jinja_expression *parse_attribute(token_stream *tokens, jinja_expression *whole) {
    jinja_expression *node = expression_create(tokens, EXPRESSION_ATTRIBUTE, whole);
    if (tokens->next->literal.type == PY_INT) {
        node->kind = EXPRESSION_SUBSCRIPT;
        node->right = parse_primary(tokens);
    } else {
        node->name = token_stream_expect_kind(tokens, JINJA_NAME, "an attribute's name");
    }
    return node;
}

static jinja_expression *parse_postfixes(token_stream *tokens, jinja_expression *node) {
    for (;;) {
        if (token_stream_skip(tokens, "."))
            node = parse_attribute(tokens, node);
        else if (token_stream_skip(tokens, "["))
            node = parse_subscript(tokens, node);
        else if (token_stream_skip(tokens, "("))
            node = parse_call(tokens, node);
        else
            return node;
    }
}

jinja_expression *expression_parse_filter(token_stream *tokens, jinja_expression *input) {
    jinja_expression *node = expression_create(tokens, EXPRESSION_FILTER, input);
    node->name = token_stream_expect_kind(tokens, JINJA_NAME, "a filter's name");
    node->builtin = tokens->open_conditions > 0 ? filter_find(node->name)
                                                : filter_require(tokens->box, node->name);
    return token_stream_skip(tokens, "(") ? parse_arguments(tokens, node) : node;
}

/* Whether a test's argument comes next without parentheses, as in `x is sameas false`. */
static bool sees_bare_argument(const token_stream *tokens) {
    if (tokens->next->kind == JINJA_NAME)
        return str_index_in(tokens->next->text, "else or and") < 0;
    return tokens->next->kind == JINJA_LITERAL || token_stream_sees(tokens, "[") ||
           token_stream_sees(tokens, "{");
}

static jinja_expression *parse_test(token_stream *tokens, jinja_expression *input) {
    bool is_negated = token_stream_skip(tokens, "not");
    jinja_expression *node = expression_create(tokens, EXPRESSION_TEST, input);
    node->name = token_stream_expect_kind(tokens, JINJA_NAME, "a test's name");
    node->builtin = tokens->open_conditions > 0 ? predicate_find(node->name)
                                                : predicate_require(tokens->box, node->name);
    if (token_stream_skip(tokens, "("))
        parse_arguments(tokens, node);
    else if (sees_bare_argument(tokens))
        node->items = parse_postfixes(tokens, parse_primary(tokens));
    return is_negated ? expression_create(tokens, EXPRESSION_NOT, node) : node;
}

static jinja_expression *parse_signed(token_stream *tokens) {
    bool is_negative = token_stream_skip(tokens, "-");
    if (!is_negative && !token_stream_skip(tokens, "+"))
        return parse_postfixes(tokens, parse_primary(tokens));
    sandbox_enter(tokens->box);
    jinja_expression *node = expression_create(tokens, EXPRESSION_SIGN, parse_signed(tokens));
    node->operation = is_negative ? PY_SUBTRACT : PY_ADD;
    sandbox_leave(tokens->box);
    return node;
}

static jinja_expression *parse_filtered(token_stream *tokens) {
    for (jinja_expression *node = parse_signed(tokens);;) {
        if (token_stream_skip(tokens, "|"))
            node = expression_parse_filter(tokens, node);
        else if (token_stream_skip(tokens, "is"))
            node = parse_test(tokens, node);
        else if (token_stream_skip(tokens, "("))
            node = parse_call(tokens, node);
        else
            return node;
    }
}

static bool skip_operator(token_stream *tokens, jinja_precedence precedence, py_operator *out) {
    if (precedence == PRECEDENCE_COMPARISON && token_stream_sees(tokens, "not") &&
        jinja_token_is(tokens->next + 1, "in")) {
        tokens->next += 2;
        *out = PY_NOT_IN;
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(OPERATORS); i++) {
        *out = OPERATORS[i].operation;
        if (OPERATORS[i].precedence == precedence && token_stream_skip(tokens, OPERATORS[i].text))
            return true;
    }
    return false;
}

static jinja_expression *parse_binary(token_stream *tokens, jinja_precedence precedence) {
    if (precedence == PRECEDENCE_UNARY)
        return parse_filtered(tokens);
    jinja_expression *node = parse_binary(tokens, precedence + 1);
    for (py_operator operation; skip_operator(tokens, precedence, &operation);) {
        node = expression_create(tokens, EXPRESSION_BINARY, node);
        node->operation = operation;
        node->right = parse_binary(tokens, precedence + 1);
    }
    return node;
}

static jinja_expression *parse_comparison(token_stream *tokens) {
    jinja_expression *first = parse_binary(tokens, PRECEDENCE_SUM);
    jinja_expression *links = NULL;
    jinja_expression **end = &links;
    for (py_operator operation; skip_operator(tokens, PRECEDENCE_COMPARISON, &operation);) {
        *end = expression_create(tokens, EXPRESSION_BINARY, NULL);
        (*end)->operation = operation;
        (*end)->right = parse_binary(tokens, PRECEDENCE_SUM);
        end = &(*end)->next;
    }
    if (!links)
        return first;
    jinja_expression *node = expression_create(tokens, EXPRESSION_COMPARISON, first);
    node->items = links;
    return node;
}

static jinja_expression *parse_not(token_stream *tokens) {
    sandbox_enter(tokens->box);
    jinja_expression *node = token_stream_skip(tokens, "not")
                                 ? expression_create(tokens, EXPRESSION_NOT, parse_not(tokens))
                                 : parse_comparison(tokens);
    sandbox_leave(tokens->box);
    return node;
}

static jinja_expression *parse_and(token_stream *tokens) {
    jinja_expression *node = parse_not(tokens);
    while (token_stream_skip(tokens, "and")) {
        node = expression_create(tokens, EXPRESSION_AND, node);
        node->right = parse_not(tokens);
    }
    return node;
}

static jinja_expression *parse_or(token_stream *tokens) {
    jinja_expression *node = parse_and(tokens);
    while (token_stream_skip(tokens, "or")) {
        node = expression_create(tokens, EXPRESSION_OR, node);
        node->right = parse_and(tokens);
    }
    return node;
}

jinja_expression *expression_parse(token_stream *tokens) {
    sandbox_enter(tokens->box);
    jinja_expression *node = parse_or(tokens);
    while (token_stream_skip(tokens, "if")) {
        node = expression_create(tokens, EXPRESSION_CONDITIONAL, node);
        node->items = parse_or(tokens);
        if (token_stream_skip(tokens, "else"))
            node->right = expression_parse(tokens);
    }
    sandbox_leave(tokens->box);
    return node;
}

jinja_expression *expression_parse_tuple(token_stream *tokens, bool takes_conditional) {
    jinja_expression *(*parse)(token_stream *) = takes_conditional ? expression_parse : parse_or;
    jinja_expression *last = parse(tokens);
    if (!token_stream_sees(tokens, ","))
        return last;
    jinja_expression *node = expression_create(tokens, EXPRESSION_TUPLE, NULL);
    node->items = last;
    while (token_stream_skip(tokens, ",") && !token_stream_sees(tokens, ")") &&
           tokens->next->kind != JINJA_BLOCK_END && tokens->next->kind != JINJA_PRINT_END) {
        last->next = parse(tokens);
        last = last->next;
    }
    return node;
}
