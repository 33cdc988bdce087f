/* Custom ops: functions with a backward that the user wrote, as torch.autograd.Function. */
#include "autograd/api/custom_sharding.h"
#include "autograd/builtin/full.h"
#include "autograd/graph/node.h"
#include "autograd/op/anomaly.h"
#include "autograd/op/launch.h"
#include "autograd/recompute/opaque_call.h"
#include "autograd/recompute/region.h"
#include "hp/autograd.h"
#include "runtime/sized.h"

/* One call of hp_custom_apply, which its node keeps alive. */
typedef struct custom_application {
    object base;
    hp_custom_op op;
    phrase name;
} custom_application;

/* References to the tensors that a custom op's forward has saved so far. */
typedef struct custom_saves {
    tensor *tensors[OP_MAX_OPERANDS];
    int count;
} custom_saves;

static void finalize(hp_ctx *c, void *object_pointer) {
    (void)c;
    custom_application *self = object_pointer;
    if (self->op.destroy)
        self->op.destroy(self->op.payload);
}

/* The gradient of an output that got none. An op's outputs may be on several devices. */
static hp_tensor zero_gradient(hp_ctx *c, spec output) {
    const device *outer = c->mode.default_device;
    if (outer != &meta_device)
        c->mode.default_device = output.device;
    output.layout = layout_of_gradient(c, output.layout);
    hp_tensor zeros = builtin_full(c, 0, &output);
    c->mode.default_device = outer;
    return zeros;
}

static void backward(hp_ctx *c, op_gradients *g) {
    const hp_custom_op *user = &((const custom_application *)g->held)->op;
    hp_tensor inputs[2 * OP_MAX_OPERANDS];
    for (int i = 0; i < g->output_count; i++) {
        bool is_missing = !g->grads[i] && dtype_is_differentiable(g->output_specs[i].dtype);
        inputs[i] = is_missing ? zero_gradient(c, g->output_specs[i]) : g->grads[i];
    }
    for (int i = 0; i < g->listed_count; i++)
        inputs[g->output_count + i] = g->listed[i];
    closure_call(c, user->backward, user->payload, "the function", inputs,
                 g->output_count + g->listed_count, g->results, g->input_count);
}

static const op CUSTOM_OP = {.name = "custom", .backward = backward, .shows_gradients = true};

hp_status hp_custom_save(hp_ctx *c, hp_tensor t) {
    tensor *found = tensor_of(c, t);
    if (!found)
        return hp_check(c);
    custom_saves *saved = c->mode.custom_saves;
    if (!saved)
        ctx_set_error(c, HP_ERROR_STATE,
                      "hp_custom_save belongs in the forward of an hp_custom_op");
    else if (saved->count == OP_MAX_OPERANDS)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a function can save up to %d tensors",
                      OP_MAX_OPERANDS);
    else
        saved->tensors[saved->count++] = object_retain(found);
    return c->status;
}

static bool check(hp_ctx *c, const hp_custom_op *user, const hp_tensor *inputs, int64_t input_count,
                  int64_t output_count) {
    if (!text_is_name(user->name) || !user->forward || !user->backward)
        return REJECT(c, "an hp_custom_op needs a name, a forward and a backward");
    if (input_count < 0 || input_count > OP_MAX_OPERANDS || output_count < 1 ||
        output_count > OP_MAX_OPERANDS || (input_count > 0 && !inputs))
        return REJECT(c, "%s must have 0 to %d inputs and 1 to %d outputs", user->name,
                      OP_MAX_OPERANDS, OP_MAX_OPERANDS);
    return true;
}

static bool is_input(const op_call *call, const tensor *t) {
    for (int i = 0; i < call->input_count; i++)
        if (call->inputs[i] == t)
            return true;
    return false;
}

/* The results are aliases of what the forward returned, which may be its inputs or be kept. */
static void take_outputs(hp_ctx *c, op_call *call, custom_saves *saved, const hp_tensor *outputs,
                         int count) {
    for (int i = 0; i < count && ctx_ok(c); i++) {
        tensor *returned = outputs[i] ? tensor_of(c, outputs[i]) : NULL;
        if (!returned)
            ctx_set_error(c, HP_ERROR_ARGUMENT, "output %d was left NULL", i);
        tensor *result = returned ? tensor_alias(c, returned) : NULL;
        if (!result)
            return;
        call->outputs[call->output_count++] = result;
        for (int k = 0; k < saved->count; k++) {
            if (saved->tensors[k] != returned || is_input(call, returned))
                continue;
            object_release(c, returned);
            saved->tensors[k] = object_retain(result);
        }
    }
}

static void apply(hp_ctx *c, custom_application *self, const hp_tensor *inputs, int input_count,
                  hp_tensor *outputs, int output_count) {
    custom_saves saved = {0};
    op_call call = {.op = &CUSTOM_OP, .input_count = input_count};
    scope opened = scope_open(c);
    for (int i = 0; i < input_count; i++) {
        call.inputs[i] = inputs[i] ? tensor_of(c, inputs[i]) : NULL;
        tensor_new_handle(c, call.inputs[i]);
    }
    ctx_mode outer = c->mode;
    c->mode.enclosing_op = self->name.text;
    c->mode.in_backward = false;
    c->mode.grad_enabled = false;
    c->mode.custom_saves = &saved;
    tensor_follow(c, op_leading_input(&call));
    if (closure_call(c, self->op.forward, self->op.payload, "the function", inputs, input_count,
                     outputs, output_count))
        take_outputs(c, &call, &saved, outputs, output_count);
    for (int i = 0; c->mode.detects_anomalies && i < call.output_count; i++)
        anomaly_check(c, call.outputs[i], "output", i, call.inputs, input_count);
    c->mode = outer;
    if (ctx_ok(c))
        node_record(c, &call,
                    &(node_extras){.name = self->name.text,
                                   .held = self,
                                   .listed = saved.tensors,
                                   .listed_count = saved.count});
    for (int i = 0; i < call.output_count; i++)
        outputs[i] = scope_adopt(c, call.outputs[i]);
    for (int i = 0; i < saved.count; i++)
        object_release(c, saved.tensors[i]);
    scope_close_with(c, opened, outputs, output_count);
}

/* Traces a custom op's inputs in a recomputed block. Its forward may read them through pointers,
 * which the trace would not see. */
static bool note_inputs(hp_ctx *c, const custom_application *self, const hp_tensor *inputs,
                        int count) {
    tensor *found[OP_MAX_OPERANDS];
    if (!c->mode.region)
        return true;
    for (int i = 0; i < count; i++)
        found[i] = inputs[i] ? tensor_of(c, inputs[i]) : NULL;
    c->op_name = self->name.text;
    region_note_use(c, self->name.text, found, count);
    op_abandon(c);
    return ctx_ok(c);
}

static hp_status apply_once(hp_ctx *c, void *applied, const hp_tensor *inputs, int64_t input_count,
                            hp_tensor *outputs, int64_t output_count) {
    custom_application *self = applied;
    opaque_call whole;
    if (note_inputs(c, self, inputs, (int)input_count) &&
        opaque_call_enter_op(c, &whole, self->name.text, outputs, output_count)) {
        apply(c, self, inputs, (int)input_count, outputs, (int)output_count);
        opaque_call_leave(c, &whole, outputs, output_count);
    }
    return hp_check(c);
}

static bool has_dtensor(hp_ctx *c, const hp_tensor *inputs, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (inputs[i] && hp_tensor_layout(c, inputs[i]))
            return true;
    return false;
}

hp_status hp_custom_apply(hp_ctx *c, const hp_custom_op *given, const hp_tensor *inputs,
                          int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    hp_custom_op user;
    custom_application *self = NULL;
    if (SIZED_READ(c, &user, given, "hp_custom_op") &&
        ctx_require(c, outputs, "hp_custom_apply: outputs") &&
        check(c, &user, inputs, input_count, output_count))
        self = object_create(c, sizeof *self, finalize);
    if (self) {
        self->op = user;
        self->name = phrase_format("%s", user.name);
        hp_tensor results[OP_MAX_OPERANDS] = {0}; /* the caller's outputs may be its inputs too */
        if (user.sharding && has_dtensor(c, inputs, input_count)) {
            c->op_name = self->name.text;
            custom_sharding_call(
                c, user.sharding,
                &(hp_callback){sizeof(hp_callback), .function = apply_once, .payload = self},
                inputs, (int)input_count, results, (int)output_count);
            op_abandon(c);
        } else {
            apply_once(c, self, inputs, input_count, results, output_count);
        }
        for (int64_t i = 0; ctx_ok(c) && i < output_count; i++)
            outputs[i] = results[i];
        object_release(c, self);
    } else if (user.destroy) {
        user.destroy(user.payload);
    }
    for (int64_t i = 0; outputs && !ctx_ok(c) && i < output_count; i++)
        outputs[i] = POISON;
    return hp_check(c);
}
