/* local_map: runs a user's function on the local parts of DTensors, in declared layouts. */
#include "autograd/api/local_map.h"

#include <inttypes.h>

#include "autograd/builtin/redistribute.h"
#include "hp/dtensor.h"
#include "runtime/closure.h"
#include "runtime/sized.h"

/* The default layout of an input's gradient. Along an axis on which some input is sharded, the
 * workers compute different things from a replicated one, so its gradient is partial there. */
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
            placements[axis] = placement_partial(HP_COMM_SUM);
    }
    return layout_find(c, own->mesh, placements);
}

void local_map_take_parts(hp_ctx *c, const hp_tensor *inputs, int count,
                          const hp_layout *const *layouts, const hp_layout *const *of_gradients,
                          hp_tensor *parts) {
    for (int i = 0; i < count; i++) {
        parts[i] = inputs[i];
        if (!inputs[i] || !layouts[i])
            continue;
        const hp_layout *of_gradient = of_gradients && of_gradients[i]
                                           ? of_gradients[i]
                                           : usual_gradient_layout(c, layouts[i], layouts, count);
        bool may_be_plain = hp_tensor_rank(c, inputs[i]) == 0 || c->mode.is_tensor_parallel;
        hp_tensor moved = may_be_plain && !hp_tensor_layout(c, inputs[i])
                              ? builtin_redistribute(c, inputs[i], layouts[i])
                              : hp_dtensor_redistribute(c, inputs[i], layouts[i]);
        parts[i] = hp_dtensor_to_local(c, moved, of_gradient);
    }
}

static void map_locally(hp_ctx *c, closure *function, const hp_tensor *inputs, int input_count,
                        hp_tensor *outputs, int output_count, const hp_local_map_options *options) {
    const hp_layout *layouts[OP_MAX_OPERANDS] = {0};
    hp_tensor parts[OP_MAX_OPERANDS];
    for (int i = 0; i < input_count; i++) {
        const hp_layout *now = inputs[i] ? hp_tensor_layout(c, inputs[i]) : NULL;
        layouts[i] = options->input_layouts ? options->input_layouts[i] : now;
        if (now && !layouts[i])
            ctx_set_error(c, HP_ERROR_ARGUMENT,
                          "input %d is a DTensor, but its layout is given as NULL", i);
    }
    local_map_take_parts(c, inputs, input_count, layouts, options->gradient_layouts, parts);
    closure_run(c, function, parts, input_count, outputs, output_count);
    for (int i = 0; i < output_count; i++)
        if (outputs[i] && options->output_layouts[i])
            outputs[i] = hp_dtensor_from_local(c, outputs[i], options->output_layouts[i], NULL, 0);
}

static bool check_counts(hp_ctx *c, const hp_tensor *inputs, int64_t input_count,
                         const hp_tensor *outputs, int64_t output_count,
                         const hp_local_map_options *options) {
    if (input_count < 0 || input_count > OP_MAX_OPERANDS || output_count < 0 ||
        output_count > OP_MAX_OPERANDS)
        return REJECT(c, "a local function can have 0 to %d inputs and as many outputs",
                      OP_MAX_OPERANDS);
    if ((input_count > 0 && !inputs) || (output_count > 0 && !outputs))
        return REJECT(c, "the list of the local function's inputs or outputs is NULL");
    int64_t layout_count = options->output_layouts ? options->output_layout_count : 0;
    return layout_count == output_count ||
           REJECT(c,
                  "the local function has %" PRId64 " outputs, but %" PRId64
                  " output layouts are given",
                  output_count, layout_count);
}

hp_status hp_dtensor_local_map(hp_ctx *c, const hp_callback *given_function,
                               const hp_tensor *inputs, int64_t input_count, hp_tensor *outputs,
                               int64_t output_count, const hp_local_map_options *given) {
    hp_local_map_options options;
    hp_tensor results[OP_MAX_OPERANDS] = {0};
    SIZED_READ(c, &options, given, "hp_local_map_options");
    closure *function = closure_take(c, given_function, "the local function");
    if (check_counts(c, inputs, input_count, outputs, output_count, &options) && ctx_ok(c)) {
        scope opened = scope_open(c);
        map_locally(c, function, inputs, (int)input_count, results, (int)output_count, &options);
        scope_close_with(c, opened, results, output_count);
    }
    for (int64_t i = 0; outputs && i < output_count; i++)
        outputs[i] = ctx_ok(c) ? results[i] : POISON;
    object_release(c, function);
    return hp_check(c);
}
