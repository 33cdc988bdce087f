/* Finds builtins, and matches a call's arguments to their parameters. */
#include "template/builtins/builtin.h"

const template_builtin *builtin_find(const template_builtin *table, py_str name) {
    for (; table->name && name.length > 0; table++)
        if (*table->name == *name.bytes && str_is(name, table->name))
            return table;
    return NULL;
}

static size_t count_words(const char *words) {
    size_t count = *words != '\0';
    for (; *words; words++)
        count += *words == ' ';
    return count;
}

static void match_arguments(builtin_call *call, const template_builtin *builtin) {
    const py_arguments *given = call->given;
    size_t most = count_words(builtin->parameters);
    if (given->count > most)
        sandbox_fail(call->box, "'%s' with more than %zu arguments is not supported", builtin->name,
                     most);
    for (size_t i = 0; i < most; i++) {
        call->is_given[i] = i < given->count;
        call->arguments[i] = i < given->count ? given->items[i] : py_undefined(str_of("argument"));
    }
    for (size_t i = 0; i < given->keywords.count; i++) {
        const py_pair *keyword = &given->keywords.pairs[i];
        int index = str_index_in(keyword->key.text, builtin->parameters);
        if (index < 0 || call->is_given[index])
            sandbox_fail(call->box, "the argument '%.*s' of '%s' is %s",
                         STR_SHOWN(keyword->key.text), builtin->name,
                         index < 0 ? "not supported" : "given twice");
        call->is_given[index] = true;
        call->arguments[index] = keyword->value;
    }
    for (int i = 0; i < builtin->required; i++)
        if (!call->is_given[i])
            sandbox_fail(call->box, "'%s' lacks its argument %d", builtin->name, i + 1);
}

py_value builtin_apply(sandbox *box, const template_builtin *builtin, py_value self,
                       const py_arguments *given) {
    builtin_call call = {.box = box, .self = self, .variant = builtin->variant, .given = given};
    if (builtin->parameters)
        match_arguments(&call, builtin);
    sandbox_enter(box);
    py_value result = builtin->function(&call);
    sandbox_leave(box);
    return result;
}

typedef struct bound_builtin {
    py_object base;
    const template_builtin *builtin;
    py_value self;
} bound_builtin;

static py_value call_bound(sandbox *box, py_object *base, const py_arguments *given) {
    const bound_builtin *bound = (const bound_builtin *)base;
    return builtin_apply(box, bound->builtin, bound->self, given);
}

py_value builtin_bind(sandbox *box, const template_builtin *builtin, py_value self) {
    bound_builtin *bound = SANDBOX_NEW(box, bound_builtin, .base = {.call = call_bound},
                                       .builtin = builtin, .self = self);
    return py_wrap(&bound->base);
}
