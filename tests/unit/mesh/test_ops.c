/* The harness that walks every op, on DTensors. */

#include "mesh/mesh.h"
#include "support/trial.h"

TEST_EACH(every_op_with_inputs_has_a_rule_or_is_made_of_other_ops, samples_count) {
    listed_sample listed = samples_at(_i);
    ck_assert_msg(listed.op->shard || listed.op->compose || !*listed.sample->inputs,
                  "%s has no sharding rule", listed.key.text);
}

/* Operands that lie alike take the paths without traffic, so that is drawn more often. */
static const hp_layout *draw_layout(const layout_list *from, const hp_layout *favourite) {
    bool follows = draw_below(2);
    for (int i = 0; follows && i < from->count; i++)
        if (from->items[i] == favourite)
            return favourite;
    return from->items[draw_below(from->count)];
}

static const hp_layout *seed_layout;

/* A gradient for an output, in `seed_layout` if it can have that. */
static hp_tensor spread_seed(hp_tensor seed) {
    layout_list all = layouts_for(seed);
    for (int i = 0; i < all.count; i++)
        if (all.items[i] == seed_layout)
            return spread(seed, seed_layout);
    return spread(seed, all.items[draw_below(all.count)]);
}

/* The input `chosen_input` gets the chosen layout, or with ALL_INPUTS each does. */
enum { ALL_INPUTS = -1 };

static trial spread_trial(const trial *plain, const layout_list *choices, int chosen_input,
                          const hp_layout *chosen) {
    trial t = *plain;
    t.place_seed = spread_seed;

    for (int i = 0; i < t.input_count; i++) {
        if (!t.inputs[i])
            continue;
        const hp_layout *wanted = i == chosen_input || chosen_input == ALL_INPUTS
                                      ? chosen
                                      : draw_layout(&choices[i], chosen);
        t.inputs[i] = spread(t.inputs[i], wanted);
        text_append(t.listed.key.text, sizeof t.listed.key.text, " %s",
                    hp_layout_format(c, wanted, hp_tensor_rank(c, t.inputs[i])));
    }
    return t;
}

/* The gradients stand in for the outputs. */
static outcome run_to_second_order(const trial *t) {
    outcome first = run_with(t, true);
    outcome second;
    memcpy(second.outputs, first.grads, sizeof first.grads);
    differentiate(t, first.grads, false, second.grads);
    ck_assert_msg(ctx_ok(c), "%s: %s", t->listed.key.text, hp_error(c));
    return second;
}

/* Each input takes each of its layouts, with the others' drawn.  */
TEST_EACH(every_layout_gives_the_unsharded_values_and_gradients, samples_count) {

    trial plain = load_trial(_i);
    outcome expected[] = {run(&plain), run_to_second_order(&plain)};
    layout_list choices[MOST];
    for (int i = 0; i < plain.input_count; i++)
        choices[i] = plain.inputs[i] ? layouts_for(plain.inputs[i]) : (layout_list){0};
    for (int input = 0; input < plain.input_count; input++) {
        for (int i = 0; i < choices[input].count; i++) {
            if (is_thinned_out())

                continue;
            hp_scope_begin(c);
            seed_layout = draw_below(2) ? choices[input].items[i] : NULL;
            trial t = spread_trial(&plain, choices, input, choices[input].items[i]);
            outcome first = run(&t);
            expect_same(&t, &first, &expected[0], 1e-5);
            if (mesh->axis_count == 1 || draw_below(4) == 0) {
                outcome second = run_to_second_order(&t);
                expect_same(&t, &second, &expected[1], 1e-4);
            }
            hp_scope_end(c);
        }
    }
}

/* With a sharded gradient, backward works on parts of what the forward saved whole. */
TEST_EACH(a_gradient_may_come_in_any_layout_to_a_replicated_op, samples_count) {
    trial plain = load_trial(_i);
    outcome expected = run(&plain);
    layout_list all = layouts_for(expected.outputs[0]);
    for (int i = 0; plain.input_count > 0 && i < all.count; i++) {
        if (is_thinned_out())
            continue;
        hp_scope_begin(c);
        seed_layout = all.items[i];
        trial t = spread_trial(&plain, NULL, ALL_INPUTS, layout("()"));
        outcome sharded = run(&t);
        expect_same(&t, &sharded, &expected, 1e-5);
        hp_scope_end(c);
    }
}
