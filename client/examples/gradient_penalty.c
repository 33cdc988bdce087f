/* A critic with a gradient penalty, as in WGAN-GP. It learns to tell two clouds of points apart
 * while keeping its slope near 1, so the gap between its two mean scores comes close to the
 * distance between the clouds, which is 5. The loss contains a gradient, and so needs create_graph.
 */
#include <hp/hp.h>
#include <stdio.h>

enum { STEPS = 600, POINTS = 64, HIDDEN = 32, PENALTY_WEIGHT = 100 };

static hp_tensor mean_of(hp_ctx *c, hp_tensor x) {
    return hp_mean(c, x, NULL, 0, false);
}

/* The length of the critic's gradient at random points between the two clouds. */
static hp_tensor slopes_between(hp_ctx *c, hp_module *critic, hp_tensor real, hp_tensor fake) {
    hp_tensor share = hp_random_uniform(c, HP_FLOAT32, HP_INTS(POINTS, 1));
    hp_tensor between = hp_add(c, fake, hp_mul(c, share, hp_sub(c, real, fake)));
    hp_tensor_set_requires_grad(c, between, true);
    hp_tensor total = hp_sum(c, hp_call(c, critic, NULL, between), NULL, 0, false);
    hp_backward_options options = {sizeof options, .create_graph = true, .inputs = &between,
                                   .input_count = 1};
    hp_tensor gradient;
    hp_gradients(c, &total, 1, &options, &gradient);
    return hp_sqrt(c, hp_sum(c, hp_mul(c, gradient, gradient), HP_INTS(1), false));
}

static void take_step(hp_ctx *c, hp_module *critic, hp_optimizer *optimizer, int step) {
    hp_tensor fake = hp_random_normal(c, HP_FLOAT32, HP_INTS(POINTS, 2));
    hp_tensor real = hp_add(c, fake, hp_tensor_from(c, (float[]){3, 4}, HP_FLOAT32, HP_INTS(2)));
    hp_tensor real_score = mean_of(c, hp_call(c, critic, NULL, real));
    hp_tensor gap = hp_sub(c, real_score, mean_of(c, hp_call(c, critic, NULL, fake)));
    hp_tensor slopes = slopes_between(c, critic, real, fake);
    hp_tensor excess = hp_relu(c, hp_sub(c, slopes, hp_number(c, 1)));
    hp_tensor penalty =
        hp_mul(c, mean_of(c, hp_mul(c, excess, excess)), hp_number(c, PENALTY_WEIGHT));
    hp_backward(c, hp_sub(c, penalty, gap));
    if (hp_optimizer_step(c, optimizer, NULL) == HP_OK && step % 100 == 0)
        printf("step %d: distance %.2f, slope %.2f\n", step, hp_tensor_item(c, gap),
               hp_tensor_item(c, mean_of(c, slopes)));
}

int main(void) {
    hp_ctx *c;
    hp_module *critic;
    hp_optimizer *optimizer;
    hp_ctx_create(NULL, &c);
    hp_module_create(c, NULL, NULL, NULL, NULL, &critic);
    hp_linear_create(c, critic, "hidden", 2, HIDDEN, NULL, NULL);
    hp_activation_create(c, critic, "gelu", hp_gelu_tanh, NULL);
    hp_linear_create(c, critic, "score", HIDDEN, 1, NULL, NULL);
    hp_adamw_create(c, critic, 0.003, NULL, &optimizer);
    for (int step = 1; step <= STEPS; step++) {
        hp_scope_begin(c);
        take_step(c, critic, optimizer, step);
        hp_scope_end(c);
    }
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    hp_ctx_destroy(c);
    return failed;
}
