/* Runs a user's function on the local parts of DTensors: in declared layouts, or in those that a
 * rule of labels allows. */
#include <inttypes.h>
#include <string.h>

#include "autograd/rule.h"
#include "autograd/sharded.h"
#include "hp/dtensor.h"
#include "runtime/closure.h"
#include "runtime/sized.h"

/* Along an axis on which some input is sharded, the places compute different things from a
 * replicated one. */
static const hp_layout *usual_gradient_layout(hp_ctx *c, const hp_layout *own,
                                              const hp_layout *const *all, int count) {
    placement placements[MESH_MAX_AXES] = {0};
    axis_set differing = 0;
    for (int i = 0; i < count; i++)
        differing |= all[i] && all[i]->mesh == own->mesh ? all[i]->shards : 0;
    for (int axis = 0; axis < own->mesh->axis_count; axis++) {
        if (own->shards >> axis & 1)
            placements[axis] = own->placements[axis];
        else if ((differing & ~own->partials) >> axis & 1)
            placements[axis] = placement_partial(HP_SUM);
    }
    return layout_find(c, own->mesh, placements);
}

/* `layouts` has NULL for what passes through. `of_gradients` may be NULL. */
static void take_parts(hp_ctx *c, const hp_tensor *inputs, int count,
                       const hp_layout *const *layouts, const hp_layout *const *of_gradients,
                       hp_tensor *parts) {
    for (int i = 0; i < count; i++) {
        parts[i] = inputs[i];
        if (!inputs[i] || !layouts[i])
            continue;
        const hp_layout *of_gradient = of_gradients && of_gradients[i]
                                           ? of_gradients[i]
                                           : usual_gradient_layout(c, layouts[i], layouts, count);
        hp_tensor moved = hp_tensor_rank(c, inputs[i]) == 0
                              ? sharded_convert(c, inputs[i], layouts[i])
                              : hp_dtensor_redistribute(c, inputs[i], layouts[i]);
        parts[i] = hp_dtensor_to_local(c, moved, of_gradient);
    }
}

static void map_locally(hp_ctx *c, closure *function, const hp_tensor *inputs, int input_count,
                        hp_tensor *outputs, int output_count, const hp_local_options *options) {
    const hp_layout *layouts[OP_MAX_OPERANDS] = {0};
    hp_tensor parts[OP_MAX_OPERANDS];
    for (int i = 0; i < input_count; i++) {
        const hp_layout *now = inputs[i] ? hp_tensor_layout(c, inputs[i]) : NULL;
        layouts[i] = options->input_layouts ? options->input_layouts[i] : now;
        if (now && !layouts[i])
            ctx_set_error(c, HP_ERROR_ARGUMENT,
                          "input %d is a DTensor, but its layout is given as NULL", i);
    }
    take_parts(c, inputs, input_count, layouts, options->gradient_layouts, parts);
    closure_run(c, function, parts, input_count, outputs, output_count);
    for (int i = 0; i < output_count; i++)
        if (outputs[i] && options->output_layouts[i])
            outputs[i] = hp_dtensor_from_local(c, outputs[i], options->output_layouts[i], NULL, 0);
}

hp_status hp_dtensor_local_map(hp_ctx *c, const hp_callback *given_function,
                               const hp_tensor *inputs, int64_t input_count, hp_tensor *outputs,
                               int64_t output_count, const hp_local_options *given) {
    hp_local_options options;
    hp_tensor results[OP_MAX_OPERANDS] = {0};
    SIZED_READ(c, &options, given, "hp_local_options");
    closure *function = closure_take(c, given_function, "the local function");
    if (input_count < 0 || input_count > OP_MAX_OPERANDS || output_count < 0 ||
        output_count > OP_MAX_OPERANDS || (input_count > 0 && !inputs) ||
        (output_count > 0 && !outputs))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a local function can have 0 to %d inputs and as many outputs",
                      OP_MAX_OPERANDS);
    int64_t layout_count = options.output_layouts ? options.output_layout_count : 0;
    if (layout_count != output_count)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the local function has %" PRId64 " outputs, but %" PRId64
                      " output layouts are given",
                      output_count, layout_count);
    if (ctx_ok(c)) {
        scope opened = scope_open(c);
        map_locally(c, function, inputs, (int)input_count, results, (int)output_count, &options);
        scope_close_with(c, opened, results, output_count);
    }
    for (int64_t i = 0; outputs && i < output_count; i++)
        outputs[i] = ctx_ok(c) ? results[i] : POISON;
    object_release(c, function);
    return hp_check(c);
}

/* A rule such as "bi,io->bo", over descriptions of the outputs. */
typedef struct labelled_call {
    op_call call;
    rule rule;
    tensor outputs[OP_MAX_OPERANDS]; /* with size -1 in a dimension without a label */
    char letters[RULE_MAX_LABELS + 1];
    int64_t sizes[RULE_MAX_LABELS];
} labelled_call;

static bool read_dimension(hp_ctx *c, labelled_call *self, int operand, int dimension,
                           char letter) {
    bool is_input = operand < self->call.input_count;
    int64_t *size = is_input
                        ? &self->call.inputs[operand]->shape.sizes[dimension]
                        : &self->outputs[operand - self->call.input_count].shape.sizes[dimension];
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

static bool read_rule(hp_ctx *c, labelled_call *self, const char *text) {
    const char *next = text;
    int count = rule_operand_count(&self->rule);
    for (int operand = 0; operand < count; operand++) {
        int rank = (int)strcspn(next, ",-");
        const tensor *input = operand < self->call.input_count ? self->call.inputs[operand] : NULL;
        const char *separator =
            operand + 1 == count ? "" : (operand + 1 == self->call.input_count ? "->" : ",");
        bool is_followed =
            *separator ? strncmp(next + rank, separator, strlen(separator)) == 0 : !next[rank];
        if (rank > HP_MAX_RANK || (input && rank != input->shape.rank) || !is_followed)
            return REJECT(c,
                          "its sharding rule \"%s\" does not fit its operands; one is written as "
                          "in \"bi,io->bo\", with a letter or _ for each dimension",
                          text);
        if (operand >= self->call.input_count)
            self->outputs[operand - self->call.input_count].shape.rank = rank;
        for (int dimension = 0; dimension < rank && rule_operand(&self->rule, operand); dimension++)
            if (memchr(next, next[dimension], (size_t)dimension) && next[dimension] != '_'
                    ? !REJECT(c, "its sharding rule \"%s\" repeats a label in one operand", text)
                    : !read_dimension(c, self, operand, dimension, next[dimension]))
                return false;
        next += (size_t)rank + strlen(separator);
    }
    return true;
}

static hp_tensor wrap_output(hp_ctx *c, hp_tensor local, const hp_layout *layout, shape whole) {
    for (int dimension = 0; dimension < whole.rank; dimension++)
        if (whole.sizes[dimension] < 0)
            whole.sizes[dimension] = hp_tensor_size(c, local, dimension);
    return sharded_from_local(c, local, layout, &whole);
}

void sharded_call_by_labels(hp_ctx *c, const char *labels, const hp_callback *function,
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
    hp_mesh *mesh = sharded_find_mesh(c, self->call.inputs, input_count);
    const hp_layout *layouts[2 * OP_MAX_OPERANDS];
    if (mesh && read_rule(c, self, labels) && rule_solve_cached(c, &self->rule, mesh, layouts)) {
        hp_tensor parts[OP_MAX_OPERANDS];
        scope opened = scope_open(c);
        take_parts(c, inputs, input_count, layouts, NULL, parts);
        closure_call(c, function->function, function->payload, "the function", parts, input_count,
                     outputs, output_count);
        for (int i = 0; i < output_count; i++)
            outputs[i] =
                wrap_output(c, outputs[i], layouts[input_count + i], self->outputs[i].shape);
        scope_close_with(c, opened, outputs, output_count);
    }
    memory_free(c, self);
}
