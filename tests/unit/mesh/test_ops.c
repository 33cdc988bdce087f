/* The harness that walks every op, on DTensors. */
#include <stdlib.h>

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

static trial spread_trial(const trial *plain, const layout_list *choices, int chosen_input,
                          const hp_layout *chosen) {
    trial t = *plain;
    for (int i = 0; i < t.input_count; i++) {
        if (!t.inputs[i])
            continue;
        const hp_layout *wanted = i == chosen_input ? chosen : draw_layout(&choices[i], chosen);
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

/* Each input takes each of its layouts, with the others' drawn. THINNING=n runs one case in n. */
TEST_EACH(every_layout_gives_the_unsharded_values_and_gradients, samples_count) {
    const char *thinning = getenv("THINNING");
    trial plain = load_trial(_i);
    outcome expected[] = {run(&plain), run_to_second_order(&plain)};
    layout_list choices[MOST];
    for (int i = 0; i < plain.input_count; i++)
        choices[i] = plain.inputs[i] ? layouts_for(plain.inputs[i]) : (layout_list){0};
    for (int input = 0; input < plain.input_count; input++) {
        for (int i = 0; i < choices[input].count; i++) {
            if (thinning && draw_below(strtol(thinning, NULL, 10)) > 0)
                continue;
            hp_scope_begin(c);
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
