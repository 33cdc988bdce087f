/* Parses a custom op's sharding rule, and runs the op on the local parts of DTensors. */
#include "autograd/api/custom_sharding.h"

#include <inttypes.h>
#include <string.h>

#include "autograd/api/local_map.h"
#include "autograd/builtin/redistribute.h"
#include "autograd/sharding/sharded_op.h"
#include "autograd/sharding/solver.h"
#include "runtime/closure.h"

/* A rule such as "bi,io->bo", over descriptions of the outputs. */
typedef struct labelled_call {
    op_call call;
    rule rule;
    tensor outputs[OP_MAX_OPERANDS]; /* with size -1 in a dimension without a label */
    char letters[RULE_MAX_LABELS + 1];
    int64_t sizes[RULE_MAX_LABELS];
} labelled_call;

/* Binds one letter of the rule. It reads `size` for an input, and sets it for an output. */
static bool read_dimension(hp_ctx *c, labelled_call *self, int operand, int dimension, char letter,
                           int64_t *size) {
    bool is_input = operand < self->call.input_count;
    if (letter == '_') {
        *size = is_input ? *size : -1;
        return true;
    }
    int label = (int)strcspn(self->letters, (char[]){letter, '\0'});
    if (label == self->rule.label_count) {
        if (!is_input || label == RULE_MAX_LABELS)
            return REJECT(
                c, "the label %c of its sharding rule is in no input, or is one more than %d",
                letter, RULE_MAX_LABELS);
        self->letters[rule_add_label(&self->rule)] = letter;
        self->sizes[label] = *size;
    }
    if (is_input && *size != self->sizes[label])
        return REJECT(c, "the label %c of its sharding rule has the sizes %" PRId64 " and %" PRId64,
                      letter, self->sizes[label], *size);
    *size = self->sizes[label];
    rule_bind(&self->rule, label, operand, dimension);
    return true;
}

static bool read_operand(hp_ctx *c, labelled_call *self, int operand, const char *letters,
                         shape *sizes) {
    for (int dimension = 0; dimension < sizes->rank; dimension++) {
        char letter = letters[dimension];
        if (letter != '_' && memchr(letters, letter, (size_t)dimension))
            return REJECT(c, "its sharding rule has the label %c twice in one operand", letter);
        if (!read_dimension(c, self, operand, dimension, letter, &sizes->sizes[dimension]))
            return false;
    }
    return true;
}

static const char *separator_after(const op_call *call, int operand) {
    if (operand + 1 == call->input_count + call->output_count)
        return "";
    return operand + 1 == call->input_count ? "->" : ",";
}

static bool read_rule(hp_ctx *c, labelled_call *self, const char *text) {
    const char *next = text;
    for (int operand = 0; operand < rule_operand_count(&self->rule); operand++) {
        int rank = (int)strcspn(next, ",-");
        bool is_input = operand < self->call.input_count;
        tensor *t = is_input ? self->call.inputs[operand]
                             : &self->outputs[operand - self->call.input_count];
        const char *separator = separator_after(&self->call, operand);
        bool is_followed =
            *separator ? strncmp(next + rank, separator, strlen(separator)) == 0 : !next[rank];
        if (rank > HP_MAX_RANK || (is_input && t && rank != t->shape.rank) || !is_followed)
            return REJECT(c,
                          "its sharding rule \"%s\" does not fit its operands; one is written as "
                          "in \"bi,io->bo\", with a letter or _ for each dimension",
                          text);
        if (t) {
            t->shape.rank = rank;
            if (!read_operand(c, self, operand, next, &t->shape))
                return false;
        }
        next += (size_t)rank + strlen(separator);
    }
    return true;
}

static hp_tensor wrap_output(hp_ctx *c, hp_tensor local, const hp_layout *layout, shape whole) {
    for (int dimension = 0; dimension < whole.rank; dimension++)
        if (whole.sizes[dimension] < 0)
            whole.sizes[dimension] = hp_tensor_size(c, local, dimension);
    shape promised = layout_local_shape(layout, &whole);
    const tensor *given = tensor_of(c, local);
    if (given && !shape_equal(&given->shape, &promised))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "its sharding rule promises a part of %s, but it gave %s",
                      shape_describe(&promised).text, shape_describe(&given->shape).text);
    return builtin_from_local(c, local, layout, &whole);
}

void custom_sharding_call(hp_ctx *c, const char *labels, const hp_callback *function,
                          const hp_tensor *inputs, int input_count, hp_tensor *outputs,
                          int output_count) {
    labelled_call *self = memory_array(c, 1, sizeof *self);
    if (!self)
        return;
    self->call = (op_call){.input_count = input_count, .output_count = output_count};
    for (int i = 0; i < input_count; i++)
        self->call.inputs[i] = inputs[i] ? tensor_of(c, inputs[i]) : NULL;
    for (int i = 0; i < output_count; i++)
        self->call.outputs[i] = &self->outputs[i];
    rule_init(&self->rule, &self->call);
    hp_mesh *mesh = sharded_op_find_mesh(c, self->call.inputs, input_count);
    const hp_layout *layouts[2 * OP_MAX_OPERANDS];
    if (mesh && read_rule(c, self, labels) &&
        solver_choose_layouts(c, &self->rule, mesh, layouts)) {
        const char *op_name = c->op_name;
        hp_tensor parts[OP_MAX_OPERANDS];
        scope opened = scope_open(c);
        local_map_take_parts(c, inputs, input_count, layouts, NULL, parts);
        closure_call(c, function->function, function->payload, "the function", parts, input_count,
                     outputs, output_count);
        for (int i = 0; i < output_count; i++) {
            c->op_name = op_name;
            outputs[i] =
                wrap_output(c, outputs[i], layouts[input_count + i], self->outputs[i].shape);
        }
        scope_close_with(c, opened, outputs, output_count);
    }
    memory_free(c, self);
}
