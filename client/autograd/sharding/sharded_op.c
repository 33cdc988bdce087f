/* Runs one op on DTensors: propagates sharding, redistributes the inputs, and launches the kernel
 * on the local parts. */
#include "autograd/sharding/sharded_op.h"

#include <string.h>

#include "autograd/sharding/solver.h"
#include "tensor/dtensor/redistribute.h"

enum { LARGEST_ATTRIBUTES = 512 };

hp_mesh *sharded_op_find_mesh(hp_ctx *c, tensor *const *inputs, int count) {
    bool may_mix = c->mode.implicit_replication || c->mode.is_tensor_parallel;
    hp_mesh *mesh = NULL;
    for (int i = 0; i < count; i++) {
        const tensor *input = inputs[i];
        if (input && !input->layout && input->shape.rank > 0 && !may_mix)
            ctx_set_error(c, HP_ERROR_ARGUMENT,
                          "input %d, %s, is a plain tensor among DTensors; give it a layout with "
                          "hp_dtensor_from_local or hp_dtensor_distribute",
                          i, tensor_summary(input).text);
        if (!input || !input->layout)
            continue;
        if (mesh && input->layout->mesh != mesh)
            ctx_set_error(c, HP_ERROR_ARGUMENT, "the inputs are on different meshes, %s and %s",
                          mesh->name.text, input->layout->mesh->name.text);
        mesh = input->layout->mesh;
    }
    return ctx_ok(c) ? mesh : NULL;
}

bool sharded_op_propagate(hp_ctx *c, op_call *call) {
    hp_mesh *mesh = sharded_op_find_mesh(c, call->inputs, call->input_count);
    if (!mesh)
        return false;
    rule labels;
    rule_init(&labels, call);
    labels.linear[0] = call->op->linear[0];
    labels.linear[1] = call->op->linear[1];
    call->op->shard(&labels);
    const hp_layout *layouts[2 * OP_MAX_OPERANDS];
    if (!solver_choose_layouts(c, &labels, mesh, layouts))
        return false;
    memcpy(call->needed_layouts, layouts, (size_t)call->input_count * sizeof(hp_layout *));
    for (int i = 0; i < call->output_count; i++) {
        tensor *output = call->outputs[i];
        if (output->storage)
            output->is_stand_in =
                !labels.forced && (output->is_stand_in || layouts[0] != call->inputs[0]->layout);
        object_release(c, output->storage); /* a view is made again, of the local part */
        output->storage = NULL;
        output->layout = layouts[call->input_count + i];
    }
    return true;
}

/* A new reference to this worker's part of an input, in the layout that the op needs. */
static tensor *localize_input(hp_ctx *c, tensor *input, const hp_layout *needed,
                              const device *where) {
    if (!input->layout && !needed->shards && !needed->partials)
        return object_retain(input);
    tensor *on_meta = where == &meta_device && !tensor_is_meta(input)
                          ? tensor_alias_in(c, input, storage_create(c, 0, &meta_device))
                          : NULL;
    tensor *local = redistribute(c, on_meta ? on_meta : input, needed);
    object_release(c, on_meta);
    if (!local)
        return NULL;
    local->shape = layout_local_shape(needed, &input->shape);
    local->layout = NULL;
    return local;
}

static void adopt_results(hp_ctx *c, const op_call *call, const op_call *local,
                          const shape *expected) {
    for (int i = 0; i < call->output_count && ctx_ok(c); i++) {
        tensor *output = call->outputs[i];
        const tensor *result = local->outputs[i];
        if (!shape_equal(&result->shape, &expected[i])) {
            ctx_set_error(c, HP_ERROR_STATE,
                          "its sharding rule promised a part of %s, but it gave %s",
                          shape_describe(&expected[i]).text, shape_describe(&result->shape).text);
            return;
        }
        output->storage = object_retain(result->storage);
        output->offset = result->offset;
        memcpy(output->strides, result->strides, sizeof output->strides);
    }
}

bool sharded_op_launch(hp_ctx *c, const op_call *call, const device *where) {
    _Alignas(max_align_t) char attributes[LARGEST_ATTRIBUTES];
    shape expected[OP_MAX_OPERANDS];
    tile place = tile_own(call->outputs[0]->layout, &call->outputs[0]->shape);
    expected[0] = tile_shape(&place);
    for (int i = 1; i < call->output_count; i++)
        expected[i] = layout_local_shape(call->outputs[i]->layout, &call->outputs[i]->shape);
    op_call local; /* not zeroed, which would slow small ops */
    local.op = call->op;
    local.attributes = call->attributes;
    local.input_count = call->input_count;
    local.output_count = 0;
    local.out = NULL;
    local.is_sharded = false;
    local.whole = call;
    local.place = &place;
    if (call->op->localize) {
        local.attributes = memcpy(attributes, call->attributes, call->op->attributes_size);
        call->op->localize(attributes, expected);
    }
    for (int i = 0; i < call->input_count; i++)
        local.inputs[i] = call->inputs[i]
                              ? localize_input(c, call->inputs[i], call->needed_layouts[i], where)
                              : NULL;
    tensor *shared = call->op->unshares && call->input_count > 0 ? local.inputs[0] : NULL;
    if (shared && shared->storage == call->inputs[0]->storage) {
        local.inputs[0] = tensor_clone(c, shared, shared->dtype);
        object_release(c, shared);
    }
    if (ctx_ok(c) && call->op->infer(c, &local) && op_launch(c, &local, where))
        adopt_results(c, call, &local, expected);
    for (int i = 0; i < local.input_count; i++)
        object_release(c, local.inputs[i]);
    for (int i = 0; i < local.output_count; i++)
        object_release(c, local.outputs[i]);
    return ctx_ok(c);
}
