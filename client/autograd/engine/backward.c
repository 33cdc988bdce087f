/* hp_backward and hp_gradients, which are PyTorch's backward and autograd.grad: checks their
 * arguments, and runs the engine. */
#include <inttypes.h>

#include "autograd/builtin/full.h"
#include "autograd/builtin/to.h"
#include "autograd/engine/engine.h"
#include "autograd/recompute/opaque_call.h"
#include "hp/autograd.h"
#include "runtime/sized.h"

/* The lists of one call, which share one allocation. Handles in the open scope keep the tensors
 * alive. */
typedef struct backward_call {
    backward_request request;
    tensor **roots;
    tensor **grad_outputs;
    tensor **targets;
    tensor **found; /* a reference to each target's gradient */
} backward_call;

static hp_tensor implicit_seed(hp_ctx *c, const tensor *root, int64_t index) {
    if (tensor_count(root) != 1 || root->dtype == HP_COMPLEX64)
        ctx_set_error(
            c, HP_ERROR_ARGUMENT,
            "output %" PRId64
            " is %s, so its gradient must be given; only that of one real element can be left out",
            index, tensor_summary(root).text);
    const device *outer = tensor_follow(c, root);
    hp_tensor ones = builtin_full(c, 1, &(spec){.dtype = root->dtype, .shape = root->shape});
    c->mode.default_device = outer;
    return ones;
}

static hp_tensor checked_seed(hp_ctx *c, const tensor *root, hp_tensor given, int64_t index) {
    const tensor *seed = tensor_of(c, given);
    if (seed && !shape_equal(&seed->shape, &root->shape))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "output %" PRId64 " has the shape %s, but its gradient has the shape %s",
                      index, shape_describe(&root->shape).text, shape_describe(&seed->shape).text);
    if (seed && seed->shape.rank > 0 && !seed->layout != !root->layout)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "output %" PRId64
                      " is %s and its gradient is %s, but both must be DTensors or both plain",
                      index, tensor_summary(root).text, tensor_summary(seed).text);
    if (seed && (seed->dtype == HP_COMPLEX64) != (root->dtype == HP_COMPLEX64))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "output %" PRId64
                      " is %s and its gradient is %s, but both must be real or both complex",
                      index, dtype_name(root->dtype), dtype_name(seed->dtype));
    if (!seed || tensor_is_meta(root) || tensor_is_meta(seed))
        return hp_cast(c, given, root->dtype);
    if (tensor_device(seed) != tensor_device(root) && !tensor_is_host_scalar(seed))
        tensor_refuse_devices(c, root, seed);
    return builtin_to(c, hp_cast(c, given, root->dtype), tensor_device(root));
}

/* A handle of our own keeps the tensor alive, whatever a hook does with the caller's. */
static tensor *hold_differentiable(hp_ctx *c, hp_tensor handle, const char *role, int64_t index) {
    tensor *found = tensor_of(c, handle);
    if (found && !found->requires_grad)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s %" PRId64 " does not require a gradient", role,
                      index);
    tensor_new_handle(c, found);
    return ctx_ok(c) ? found : NULL;
}

static bool check_options(hp_ctx *c, const hp_tensor *outputs, int64_t count,
                          const hp_backward_options *options) {
    if (!outputs || count < 1)
        return REJECT(c, "the list of outputs is empty");
    if (options->inputs ? options->input_count < 1 : options->input_count != 0)
        return REJECT(c, "the list of inputs is empty; leave it NULL to mean all leaves");
    return (options->retain_graph >= HP_CHOICE_DEFAULT && options->retain_graph <= HP_CHOICE_NO) ||
           REJECT(c, "retain_graph must be an hp_choice, not %" PRId64, options->retain_graph);
}

static void keep_gradient(hp_ctx *c, void *found, int64_t target, tensor *grad) {
    (void)c;
    ((tensor **)found)[target] = object_retain(grad);
}

static bool prepare(hp_ctx *c, backward_call *self, const hp_tensor *outputs, int64_t count,
                    const hp_backward_options *options) {
    self->roots =
        memory_array(c, (size_t)count + (size_t)options->input_count, 2 * sizeof(tensor *));
    if (!self->roots)
        return false;
    self->grad_outputs = self->roots + count;
    self->targets = self->grad_outputs + count;
    self->found = self->targets + options->input_count;
    for (int64_t i = 0; i < count; i++) {
        c->op_name = "backward";
        const tensor *root = self->roots[i] = hold_differentiable(c, outputs[i], "output", i);
        hp_tensor given = options->gradients ? options->gradients[i] : NULL;
        if (root)
            self->grad_outputs[i] =
                tensor_of(c, given ? checked_seed(c, root, given, i) : implicit_seed(c, root, i));
    }
    c->op_name = "backward";
    for (int64_t i = 0; i < options->input_count; i++)
        self->targets[i] = hold_differentiable(c, options->inputs[i], "input", i);
    op_abandon(c);
    bool create_graph = options->create_graph != 0;
    self->request = (backward_request){
        .roots = self->roots,
        .grad_outputs = self->grad_outputs,
        .root_count = count,
        .targets = options->inputs ? self->targets : NULL,
        .target_count = options->input_count,
        .receive = keep_gradient,
        .user = self->found,
        .retain_graph = options->retain_graph == HP_CHOICE_DEFAULT
                            ? create_graph
                            : options->retain_graph == HP_CHOICE_YES,
        .create_graph = create_graph,
    };
    return ctx_ok(c);
}

static bool is_repeat(const backward_call *self, int64_t target) {
    for (int64_t earlier = 0; earlier < target; earlier++)
        if (self->targets[earlier] == self->targets[target])
            return true;
    return false;
}

/* Runs a backward pass. With `results`, the inputs' gradients go there, and otherwise into their
 * `grad`. */
static void run(hp_ctx *c, const hp_tensor *outputs, int64_t count,
                const hp_backward_options *options, hp_tensor *results) {
    int64_t result_count = results ? options->input_count : 0;
    opaque_call once;
    if (!check_options(c, outputs, count, options) ||
        !opaque_call_enter_once(c, &once, "a backward pass", results, result_count))
        return;
    backward_call self = {0};
    c->mode.grad_enabled = options->create_graph != 0;
    scope opened = scope_open(c);
    if (prepare(c, &self, outputs, count, options)) {
        self.request.fills_retained = !results;
        engine_run(c, &self.request);
    }
    for (int64_t i = 0; self.found && i < options->input_count; i++) {
        if (results)
            results[i] = tensor_new_handle(c, self.found[i]);
        else if (self.found[i] && ctx_ok(c) && !is_repeat(&self, i))
            engine_add_to_grad(c, self.targets[i], self.found[i]);
        object_release(c, self.found[i]);
    }
    scope_close_with(c, opened, results, result_count);
    opaque_call_leave(c, &once, results, result_count);
    memory_free(c, self.roots);
}

hp_status hp_backward_many(hp_ctx *c, const hp_tensor *outputs, int64_t count,
                           const hp_backward_options *given) {
    hp_backward_options options;
    if (SIZED_READ(c, &options, given, "hp_backward_options"))
        run(c, outputs, count, &options, NULL);
    return hp_check(c);
}

hp_status hp_backward(hp_ctx *c, hp_tensor loss) {
    return hp_backward_many(c, &loss, 1, NULL);
}

hp_status hp_gradients(hp_ctx *c, const hp_tensor *outputs, int64_t count,
                       const hp_backward_options *given, hp_tensor *results) {
    hp_backward_options options;
    if (SIZED_READ(c, &options, given, "hp_backward_options") &&
        ctx_require(c, options.inputs, "the list of inputs") &&
        ctx_require(c, results, "hp_gradients: results"))
        run(c, outputs, count, &options, results);
    for (int64_t i = 0; results && !ctx_ok(c) && i < options.input_count; i++)
        results[i] = POISON;
    return hp_check(c);
}
