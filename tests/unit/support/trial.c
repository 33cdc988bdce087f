/* Loads samples from the goldens, and drives the engine for them. */
#include "support/trial.h"

#include <complex.h>

#include "autograd/engine/engine.h"

golden goldens;

trial load_trial(int index) {
    if (!goldens.file)
        goldens = golden_open(GOLDENS "/ops.safetensors");
    trial t = {.listed = samples_at(index)};
    t.has_kinks = strstr(t.listed.sample->inputs, "ties:") != NULL;
    const char *made_from = golden_note(&goldens, t.listed.key.text);
    ck_assert_msg(made_from && strcmp(made_from, samples_describe(t.listed.sample).text) == 0,
                  "%s has no current golden; run tests/parity/make_op_goldens.py",
                  t.listed.key.text);
    for (const char *word = t.listed.sample->inputs; *word; word += strspn(word, " ")) {
        hp_tensor input = golden_tensor(&goldens, "%s.in%d", t.listed.key.text, t.input_count);
        t.varies[t.input_count] = input && (t.listed.op->backward || t.listed.op->compose) &&
                                  dtype_is_differentiable(hp_tensor_dtype(c, input)) &&
                                  strncmp(word, "fixed", strlen("fixed")) != 0;
        t.inputs[t.input_count++] = input;
        word += strcspn(word, " ");
    }
    return t;
}

hp_tensor seed_for(const tensor *output, int number) {
    bool is_complex = output->dtype == HP_COMPLEX64;
    tensor *seed = tensor_create(c, is_complex ? HP_COMPLEX64 : HP_FLOAT64, &output->shape);
    for (int64_t i = 0; i < tensor_count(seed); i++) {
        double angle = (double)(i + 1) + 7 * number;
        if (is_complex)
            ((complex64 *)tensor_host_data(c, seed))[i] = (float)sin(angle) + (float)cos(angle) * I;
        else
            ((double *)tensor_host_data(c, seed))[i] = sin(angle);
    }
    return hp_cast(c, scope_adopt(c, seed), output->dtype);
}

static void keep_gradient(hp_ctx *context, void *grads, int64_t target, tensor *grad) {
    (void)context;
    ((tensor **)grads)[target] = object_retain(grad);
}

void differentiate(const trial *t, const hp_tensor *outputs, bool create_graph, hp_tensor *grads) {
    tensor *roots[MOST];
    tensor *grad_outputs[MOST];
    tensor *targets[MOST];
    tensor *found[MOST] = {0};
    backward_request request = {.roots = roots,
                                .grad_outputs = grad_outputs,
                                .targets = targets,
                                .receive = keep_gradient,
                                .user = found,
                                .retain_graph = create_graph,
                                .create_graph = create_graph};
    for (int i = 0; i < MOST; i++) {
        if (t->varies[i])
            targets[request.target_count++] = tensor_of(c, t->inputs[i]);
        tensor *output = outputs[i] ? tensor_of(c, outputs[i]) : NULL;
        if (!output || !output->requires_grad)
            continue;
        roots[request.root_count] = output;
        hp_tensor seed = seed_for(output, i);
        grad_outputs[request.root_count++] =
            tensor_of(c, t->place_seed ? t->place_seed(seed) : seed);
    }
    if (request.root_count > 0)
        engine_run(c, &request);
    for (int i = 0, next = 0; i < MOST; i++) {
        tensor *grad = t->varies[i] ? found[next++] : NULL;
        grads[i] = grad ? scope_adopt(c, grad) : NULL;
    }
}

outcome run_with(const trial *t, bool create_graph) {
    outcome result;
    for (int i = 0; i < t->input_count; i++)
        if (t->varies[i])
            tensor_of(c, t->inputs[i])->requires_grad = true;
    op_run(c, t->listed.op, t->listed.sample->attributes, t->inputs, t->input_count, result.outputs,
           MOST);
    if (ctx_ok(c))
        differentiate(t, result.outputs, create_graph, result.grads);
    ck_assert_msg(ctx_ok(c), "%s: %s", t->listed.key.text, hp_error(c));
    return result;
}

outcome run(const trial *t) {
    return run_with(t, false);
}

void expect_close(const trial *t, const char *what, int index, hp_tensor actual, hp_tensor expected,
                  double tolerance) {
    if (!actual && !expected)
        return;
    ck_assert_msg(actual && expected, "%s: %s %d is %s", t->listed.key.text, what, index,
                  actual ? "not expected" : "missing");
    double error = relative_error(actual, expected, 1);
    ck_assert_msg(error <= tolerance, "%s: %s %d is off by %g", t->listed.key.text, what, index,
                  error);
}

void expect_same(const trial *t, const outcome *actual, const outcome *expected, double tolerance) {
    for (int i = 0; i < MOST; i++) {
        expect_close(t, "output", i, actual->outputs[i], expected->outputs[i], tolerance);
        expect_close(t, "gradient", i, actual->grads[i], expected->grads[i], tolerance);
    }
}
