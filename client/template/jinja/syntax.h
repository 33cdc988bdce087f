/* The tree of a parsed template. It lives in the sandbox that parsed it, and never changes. */
#pragma once

#include "template/builtins/builtin.h"
#include "template/values/operators.h"

/* Each comment says which fields the kind uses. */
typedef enum jinja_expression_kind {
    EXPRESSION_CONSTANT,    /* constant */
    EXPRESSION_NAME,        /* name */
    EXPRESSION_LIST,        /* [items] */
    EXPRESSION_TUPLE,       /* (items) */
    EXPRESSION_DICT,        /* {items}, which are keys and values in turn */
    EXPRESSION_ATTRIBUTE,   /* left.name */
    EXPRESSION_SUBSCRIPT,   /* left[right] */
    EXPRESSION_SLICE,       /* left[items], of which there are three */
    EXPRESSION_CALL,        /* left(items) */
    EXPRESSION_FILTER,      /* left | name(items); in a block's filter the first `left` is NULL */
    EXPRESSION_TEST,        /* left is name(items) */
    EXPRESSION_NOT,         /* not left */
    EXPRESSION_SIGN,        /* operation left */
    EXPRESSION_BINARY,      /* left operation right */
    EXPRESSION_COMPARISON,  /* left, then for each of the items its `operation` and its `right` */
    EXPRESSION_AND,         /* left and right */
    EXPRESSION_OR,          /* left or right */
    EXPRESSION_CONDITIONAL, /* left if items else right, which may be NULL */
    EXPRESSION_STAR,        /* *right, as an argument */
    EXPRESSION_DOUBLE_STAR, /* **right, as an argument */
    EXPRESSION_KEYWORD      /* name=right, as an argument or a parameter with its default or NULL */
} jinja_expression_kind;

typedef struct jinja_expression {
    jinja_expression_kind kind;
    int line;
    py_value constant;
    py_str name;
    py_operator operation;
    const template_builtin *builtin; /* the filter or test, or NULL if there is none of the name */
    struct jinja_expression *left;
    struct jinja_expression *right;
    struct jinja_expression *items;
    struct jinja_expression *next; /* among another's items */
} jinja_expression;

typedef enum jinja_statement_kind {
    STATEMENT_PRINT,      /* value, which is a constant for the text outside tags */
    STATEMENT_IF,         /* if condition, body, else otherwise */
    STATEMENT_FOR,        /* for target in value if condition, body, else otherwise */
    STATEMENT_SET,        /* set target = value */
    STATEMENT_SET_BLOCK,  /* set target | value, body; `value` may be NULL */
    STATEMENT_FILTER,     /* filter value, body */
    STATEMENT_WITH,       /* with target = value, which are tuples, body */
    STATEMENT_MACRO,      /* macro target(value), where `value` is the first parameter, body */
    STATEMENT_GENERATION, /* body */
    STATEMENT_BREAK,
    STATEMENT_CONTINUE
} jinja_statement_kind;

typedef struct jinja_statement {
    jinja_statement_kind kind;
    int line;
    jinja_expression *target;
    jinja_expression *value;
    jinja_expression *condition;
    struct jinja_statement *body;
    struct jinja_statement *otherwise;
    struct jinja_statement *next;
} jinja_statement;
