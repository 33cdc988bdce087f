/* Runs statements and macros. */
#include "template/jinja/interpreter.h"

#include "template/jinja/evaluator.h"
#include "template/jinja/loop.h"

typedef enum jinja_flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } jinja_flow;

/* Where statements run. */
typedef struct jinja_frame {
    jinja_scope *variables;
    marked_output *out;
    const py_dict *message; /* that the frame is about, or NULL while there is none */
} jinja_frame;

typedef struct jinja_macro {
    py_object base;
    const jinja_statement *node;
    jinja_scope *variables; /* around its definition */
} jinja_macro;

static jinja_flow run_all(jinja_frame *frame, const jinja_statement *first);

static void assign(jinja_frame *frame, const jinja_expression *target, py_value x) {
    jinja_assign(frame->variables, target, x);
    if (!frame->message && x.type == PY_DICT && target->kind == EXPRESSION_NAME &&
        py_find(frame->variables->box, x.dict, py_text(str_of("role"))))
        frame->message = x.dict;
}

static jinja_frame open_frame(const jinja_frame *outer) {
    return (jinja_frame){.variables = variables_open(outer->variables), .out = outer->out};
}

/* Runs statements in a frame from open_frame, and closes that. */
static jinja_flow run_and_close(jinja_frame *frame, const jinja_statement *first) {
    jinja_flow flow = run_all(frame, first);
    variables_close(frame->variables);
    return flow;
}

/* As run_and_close in an open scope, but gives the output as a value. */
static py_value capture(jinja_scope *variables, const jinja_statement *first) {
    marked_output out = {.text = {.box = variables->box}};
    run_and_close(&(jinja_frame){.variables = variables, .out = &out}, first);
    return output_to_value(&out);
}

static py_value run_filtered_block(jinja_scope *variables, const jinja_statement *node) {
    py_value text = capture(variables_open(variables), node->body);
    return jinja_apply_filters(variables, node->value, text);
}

static void bind_parameters(jinja_scope *variables, const jinja_statement *node,
                            const py_arguments *given) {
    sandbox *box = variables->box;
    size_t index = 0;
    size_t keywords_used = 0;
    for (const jinja_expression *each = node->value; each; each = each->next, index++) {
        const py_value *x = index < given->count
                                ? &given->items[index]
                                : py_find(box, &given->keywords, py_text(each->name));
        keywords_used += x && index >= given->count;
        variables_set(variables, each->name,
                      x             ? *x
                      : each->right ? jinja_evaluate(variables, each)
                                    : py_undefined(each->name));
    }
    if (given->count > index || keywords_used < given->keywords.count)
        sandbox_fail(box,
                     "the macro '%.*s' is given an argument that it does not name, and varargs and "
                     "kwargs are not supported",
                     STR_SHOWN(node->target->name));
}

static py_value call_macro(sandbox *box, py_object *base, const py_arguments *given) {
    const jinja_macro *self = (const jinja_macro *)base;
    int line = box->line;
    jinja_scope *variables = variables_open(self->variables);
    bind_parameters(variables, self->node, given);
    py_value result = capture(variables, self->node->body);
    box->line = line;
    return result;
}

static void define_macro(jinja_scope *variables, const jinja_statement *node) {
    jinja_macro *macro = SANDBOX_NEW(variables->box, jinja_macro, .base = {.call = call_macro},
                                     .node = node, .variables = variables_capture(variables));
    variables_set(variables, node->target->name, py_wrap(&macro->base));
}

/* Goes down a chain of `elif` in a loop, so that its length does not count as depth. */
static jinja_flow run_if(jinja_frame *frame, const jinja_statement *node) {
    while (!py_is_true(jinja_evaluate(frame->variables, node->condition))) {
        node = node->otherwise;
        if (!node || node->kind != STATEMENT_IF || node->next)
            return run_all(frame, node);
    }
    return run_all(frame, node->body);
}

static jinja_flow run_for(const jinja_frame *frame, const jinja_statement *node) {
    jinja_loop *loop = loop_start(frame->variables, node);
    bool has_finished_pass = false;
    jinja_flow flow = FLOW_ON;
    for (py_value item; flow != FLOW_BREAK && loop_advance(loop, &item);) {
        size_t start = frame->out->text.length;
        jinja_frame pass = open_frame(frame);
        variables_set(pass.variables, str_of("loop"), loop_as_value(loop));
        assign(&pass, node->target, item);
        flow = run_and_close(&pass, node->body);
        if (pass.message)
            output_mark_since(frame->out, start, pass.message);
        has_finished_pass |= flow == FLOW_ON;
    }
    loop_end(loop);
    if (has_finished_pass || !node->otherwise) /* in Jinja, a pass that jumps does not count */
        return FLOW_ON;
    jinja_frame inner = open_frame(frame);
    return run_and_close(&inner, node->otherwise);
}

static jinja_flow run_with(const jinja_frame *frame, const jinja_statement *node) {
    py_value values = jinja_evaluate(frame->variables, node->value);
    jinja_frame inner = open_frame(frame);
    assign(&inner, node->target, values);
    return run_and_close(&inner, node->body);
}

static void run_generation(const jinja_frame *frame, const jinja_statement *node) {
    size_t start = frame->out->text.length;
    jinja_frame inner = open_frame(frame);
    run_and_close(&inner, node->body);
    output_mark_since(frame->out, start, NULL);
}

static jinja_flow run(jinja_frame *frame, const jinja_statement *node) {
    switch (node->kind) {
    case STATEMENT_PRINT:
        output_print(frame->out, jinja_evaluate(frame->variables, node->value));
        break;
    case STATEMENT_IF:
        return run_if(frame, node);
    case STATEMENT_FOR:
        return run_for(frame, node);
    case STATEMENT_SET:
        assign(frame, node->target, jinja_evaluate(frame->variables, node->value));
        break;
    case STATEMENT_SET_BLOCK:
        assign(frame, node->target, run_filtered_block(frame->variables, node));
        break;
    case STATEMENT_FILTER:
        output_print(frame->out, run_filtered_block(frame->variables, node));
        break;
    case STATEMENT_WITH:
        return run_with(frame, node);
    case STATEMENT_MACRO:
        define_macro(frame->variables, node);
        break;
    case STATEMENT_GENERATION:
        run_generation(frame, node);
        break;
    case STATEMENT_BREAK:
        return FLOW_BREAK;
    case STATEMENT_CONTINUE:
        return FLOW_CONTINUE;
    }
    return FLOW_ON;
}

static jinja_flow run_all(jinja_frame *frame, const jinja_statement *first) {
    sandbox *box = frame->variables->box;
    jinja_flow flow = FLOW_ON;
    sandbox_enter(box);
    for (const jinja_statement *node = first; node && flow == FLOW_ON; node = node->next) {
        box->line = node->line;
        sandbox_step(box, 1);
        flow = run(frame, node);
    }
    sandbox_leave(box);
    return flow;
}

marked_output jinja_render(sandbox *box, const jinja_statement *first, const py_dict *variables) {
    jinja_scope *given = SANDBOX_NEW(box, jinja_scope, .box = box, .variables = *variables);
    marked_output out = {.text = {.box = box}};
    run_all(&(jinja_frame){.variables = variables_open(given), .out = &out}, first);
    box->line = 0;
    return out;
}
