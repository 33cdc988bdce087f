/* The harness that walks every op. Each test here runs once for each sample of each op. */
#include "support/trial.h"

TEST_EACH(every_op_has_a_sample_that_pytorch_checks_or_is_random, samples_count_ops) {
    const op *which = samples_op_at(_i);
    bool has_oracle = false;
    for (const op_sample *sample = which->samples; sample && sample->inputs; sample++)
        has_oracle = has_oracle || sample->torch || strcmp(which->name, "random") == 0;
    ck_assert_msg(has_oracle, "%s has no sample", which->name);
}

TEST_EACH(values_dtypes_and_gradients_are_pytorchs, samples_count) {
    trial t = load_trial(_i);
    outcome ours = run(&t);
    for (int i = 0; t.listed.sample->torch && i < MOST; i++) {
        hp_tensor output = golden_tensor(&goldens, "%s.out%d", t.listed.key.text, i);
        if (output || !(t.listed.op->constant & OP_OUTPUT(i)))
            expect_close(&t, "output", i, ours.outputs[i], output, 1e-5);
        if (output)
            ck_assert_msg(hp_tensor_dtype(c, ours.outputs[i]) == hp_tensor_dtype(c, output),
                          "%s: output %d has the wrong dtype", t.listed.key.text, i);
        expect_close(&t, "gradient", i, ours.grads[i],
                     golden_tensor(&goldens, "%s.grad%d", t.listed.key.text, i), 1e-5);
    }
}

/* The same values in column-major order, `gap` elements apart. */
static hp_tensor scattered(hp_tensor original, int64_t gap) {
    const tensor *from = tensor_of(c, original);
    tensor *to =
        tensor_create(c, from->dtype, &(shape){.rank = 1, .sizes = {gap * tensor_count(from) + 1}});
    tensor_fill(c, to, NAN);
    to->shape = from->shape;
    to->offset = 1;
    for (int dimension = 0; dimension < from->shape.rank; dimension++) {
        to->strides[dimension] = gap;
        gap *= max_i64(from->shape.sizes[dimension], 1);
    }
    tensor_copy(c, to, from);
    return scope_adopt(c, to);
}

TEST_EACH(strides_make_no_difference, samples_count) {
    trial t = load_trial(_i);
    outcome dense = run(&t);
    for (int64_t gap = 1; gap <= 2; gap++) {
        for (int i = 0; i < t.input_count; i++)
            t.inputs[i] = t.inputs[i] ? scattered(t.inputs[i], gap) : NULL;
        outcome strided = run(&t);
        expect_same(&t, &strided, &dense, 1e-6);
    }
}

/* Turns the trial's floating inputs into new leaves of `dtype`. False if it has complex ones. */
static bool convert_inputs(trial *t, hp_dtype dtype) {
    bool is_real = true;
    for (int i = 0; i < t->input_count; i++) {
        const tensor *input = t->inputs[i] ? tensor_of(c, t->inputs[i]) : NULL;
        if (input && dtype_kind_of(input->dtype) == KIND_FLOATING)
            t->inputs[i] = scope_adopt(c, tensor_clone(c, input, dtype));
        is_real = is_real && !(input && input->dtype == HP_COMPLEX64);
    }
    return is_real;
}

/* The number whose gradient `differentiate` computes, over the results that `counted` marks. */
static double seeded_total(const hp_tensor *results, const bool *counted) {
    double total = 0;
    for (int i = 0; i < MOST; i++)
        if (counted[i])
            total += hp_tensor_item(
                c, hp_sum(c, hp_mul(c, results[i], seed_for(tensor_of(c, results[i]), i)), NULL, 0,
                          false));
    return total;
}

/* Finite differences of the outputs' total, or for the second order, of the gradients' total. */
static hp_tensor central_differences(const trial *t, int input, int order, const bool *counted) {
    const double step = 1e-6;
    const tensor *varied = tensor_of(c, t->inputs[input]);
    tensor *slopes = tensor_create_zeros(c, HP_FLOAT64, &varied->shape);
    for (int64_t i = 0; i < tensor_count(varied); i++) {
        double *element = (double *)tensor_host_data(c, varied) + i;
        double center = *element;
        for (int side = -1; side <= 1; side += 2) {
            hp_scope_begin(c);
            *element = center + side * step;
            outcome moved = run(t);
            ((double *)tensor_host_data(c, slopes))[i] +=
                side * seeded_total(order == 1 ? moved.outputs : moved.grads, counted) / (2 * step);
            hp_scope_end(c);
        }
        *element = center;
    }
    return scope_adopt(c, slopes);
}

static void expect_slopes(const trial *t, int order, const hp_tensor *grads, const bool *counted) {
    for (int i = 0; i < t->input_count; i++) {
        if (!t->varies[i])
            continue;
        hp_tensor grad =
            grads[i] ? grads[i]
                     : scope_adopt(c, tensor_create_zeros(c, HP_FLOAT64,
                                                          &tensor_of(c, t->inputs[i])->shape));
        expect_close(t, order == 1 ? "derivative" : "second derivative", i, grad,
                     central_differences(t, i, order, counted), 1e-6);
    }
}

TEST_EACH(first_derivatives_match_finite_differences, samples_count) {
    trial t = load_trial(_i);
    if (!convert_inputs(&t, HP_FLOAT64) || t.has_kinks)
        return; /* there is no complex128, so only PyTorch checks complex samples */
    outcome exact = run(&t);
    bool counted[MOST];
    for (int i = 0; i < MOST; i++)
        counted[i] = exact.outputs[i] && hp_tensor_requires_grad(c, exact.outputs[i]);
    expect_slopes(&t, 1, exact.grads, counted);
}

TEST_EACH(second_derivatives_match_finite_differences, samples_count) {
    trial t = load_trial(_i);
    if (!convert_inputs(&t, HP_FLOAT64) || t.has_kinks)
        return;
    outcome first = run_with(&t, true);
    bool counted[MOST];
    for (int i = 0; i < MOST; i++)
        counted[i] = first.grads[i] != NULL;
    hp_tensor second[MOST];
    differentiate(&t, first.grads, false, second);
    expect_slopes(&t, 2, second, counted);
}

TEST_EACH(recording_the_backward_pass_does_not_change_its_result, samples_count) {
    trial t = load_trial(_i);
    outcome fused = run(&t);
    outcome recorded = run_with(&t, true);
    expect_same(&t, &recorded, &fused, 1e-5);
}

TEST_EACH(sixteen_bit_floats_give_the_float32_result_within_their_rounding, samples_count) {
    static const hp_dtype NARROW[] = {HP_BFLOAT16, HP_FLOAT16};
    static const double ROUNDING[] = {0x1p-8, 0x1p-11};
    for (size_t i = 0; i < COUNT_OF(NARROW); i++) {
        trial t = load_trial(_i);
        convert_inputs(&t, NARROW[i]);
        outcome narrow = run(&t);
        convert_inputs(&t, HP_FLOAT32);
        outcome wide = run(&t);
        expect_same(&t, &narrow, &wide, 8 * ROUNDING[i]);
    }
}

static void expect_on_meta_like(const trial *t, hp_tensor hollow, hp_tensor real) {
    ck_assert_msg(!hollow == !real, "%s: a result is missing on one device", t->listed.key.text);
    if (!real)
        return;
    ck_assert_str_eq(hp_tensor_device(c, hollow), "meta");
    ck_assert_str_eq(tensor_summary(tensor_of(c, hollow)).text,
                     tensor_summary(tensor_of(c, real)).text);
}

TEST_EACH(on_meta_results_and_gradients_have_the_same_shapes_and_dtypes, samples_count) {
    trial t = load_trial(_i);
    outcome real = run(&t);
    for (int i = 0; i < t.input_count; i++) {
        const tensor *input = t.inputs[i] ? tensor_of(c, t.inputs[i]) : NULL;
        t.inputs[i] =
            input ? scope_adopt(c, tensor_create_on(c, input->dtype, &input->shape, &meta_device))
                  : NULL;
    }
    c->mode.default_device = t.input_count == 0 ? &meta_device : &cpu_device;
    for (int create_graph = 0; create_graph <= 1; create_graph++) {
        outcome hollow = run_with(&t, create_graph);
        for (int i = 0; i < MOST; i++) {
            expect_on_meta_like(&t, hollow.outputs[i], real.outputs[i]);
            expect_on_meta_like(&t, hollow.grads[i], real.grads[i]);
        }
    }
}

static hp_status run_sample(hp_ctx *context, void *listed, const hp_tensor *inputs,
                            int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    const listed_sample *which = listed;
    op_run(context, which->op, which->sample->attributes, inputs, (int)input_count, outputs,
           (int)output_count);
    return hp_check(context);
}

static hp_retention always(void *answer, const hp_op_info *asked) {
    (void)asked;
    return *(hp_retention *)answer;
}

TEST_EACH(recomputing_or_saving_an_op_changes_no_bit, samples_count) {
    trial t = load_trial(_i);
    outcome plain = run(&t);
    for (hp_retention answer = HP_RETENTION_RECOMPUTE;
         answer <= HP_RETENTION_SAVE && t.input_count > 0; answer++) {
        outcome again;
        hp_recompute(
            c, &(hp_callback){sizeof(hp_callback), .function = run_sample, .payload = &t.listed},
            t.inputs, t.input_count, again.outputs, MOST,
            &(hp_recompute_options){sizeof(hp_recompute_options), .policy = always,
                                    .policy_payload = &answer});
        differentiate(&t, again.outputs, false, again.grads);
        EXPECT_OK();
        expect_same(&t, &again, &plain, 0);
    }
}

static trial failing;

static void run_failing_trial(void) {
    hp_tensor inputs[MOST];
    for (int i = 0; i < failing.input_count; i++) {
        inputs[i] = failing.inputs[i] ? hp_detach(c, failing.inputs[i]) : NULL;
        if (failing.varies[i])
            hp_tensor_set_requires_grad(c, inputs[i], true);
    }
    hp_tensor output = op_apply(c, failing.listed.op, failing.listed.sample->attributes, inputs,
                                failing.input_count);
    if (hp_tensor_requires_grad(c, output))
        hp_backward(c, hp_real(c, hp_sum(c, output, NULL, 0, false)));
}

TEST_EACH(failing_any_allocation_is_an_error_and_leaks_nothing, samples_count) {
    failing = load_trial(_i);
    ck_assert_int_gt(check_every_allocation(run_failing_trial), 2);
}
