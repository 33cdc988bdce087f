/* What filters, tests, methods and global functions share: a table's row, and the call. */
#pragma once

#include "template/values/value.h"

enum { BUILTIN_MOST_PARAMETERS = 5 };

typedef struct builtin_call {
    sandbox *box;
    py_value self; /* what is filtered or tested, or whose method it is */
    int variant;   /* the row's */
    /* The arguments in the order of the row's parameters. One that was left out is undefined. */
    py_value arguments[BUILTIN_MOST_PARAMETERS];
    bool is_given[BUILTIN_MOST_PARAMETERS];
    const py_arguments *given;
} builtin_call;

/* A table of these ends with a row of zeros. */
typedef struct template_builtin {
    const char *name;
    py_value (*function)(const builtin_call *call);
    const char *parameters; /* names with spaces between; NULL if the function reads `given` */
    int required;           /* of the parameters */
    int variant;            /* tells apart the rows that share a function */
} template_builtin;

/* A table's row of this name, or NULL. */
const template_builtin *builtin_find(const template_builtin *table, py_str name);

py_value builtin_apply(sandbox *box, const template_builtin *builtin, py_value self,
                       const py_arguments *given);

/* A function that applies the builtin to `self`. */
py_value builtin_bind(sandbox *box, const template_builtin *builtin, py_value self);

/* An argument, or `otherwise` if it was left out. */
static inline py_value builtin_argument(const builtin_call *call, int index, py_value otherwise) {
    return call->is_given[index] ? call->arguments[index] : otherwise;
}
