/* AdamW: works out a step's bias corrections, and launches the update. */
#include <math.h>

#include "common/math/elementary.h"
#include "kernels/nn/optimizers.h"
#include "optim/optimizer.h"

enum { EXP_AVG, EXP_AVG_SQ, STATE_COUNT };

static void update(hp_ctx *c, const optimizer_update *u) {
    const hp_optimizer *settings = u->optimizer;
    const tensor *weight = u->weight;
    double step = (double)u->slot->steps;
    adamw_arguments arguments = {
        .weight = tensor_data(weight),
        .exp_avg = tensor_data(u->slot->state[EXP_AVG]),
        .exp_avg_sq = tensor_data(u->slot->state[EXP_AVG_SQ]),
        .grad = tensor_data(u->grad),
        .grad_scale = u->grad_scale,
        .decay = 1 - u->learning_rate * u->slot->weight_decay,
        .beta1 = settings->betas[0],
        .beta2 = settings->betas[1],
        .step_size = u->learning_rate / (1 - math_pow(settings->betas[0], step)),
        .root_correction = 1 / sqrt(1 - math_pow(settings->betas[1], step)),
        .epsilon = settings->epsilon,
    };
    kernel_adamw(c, u->tasks, weight->dtype, &arguments, tensor_count(weight));
}

static int count_state(const hp_optimizer *settings) {
    (void)settings;
    return STATE_COUNT;
}

hp_status hp_adamw_create(hp_ctx *c, hp_module *model, double learning_rate,
                          const hp_optimizer_options *options, hp_optimizer **out) {
    static const optimizer_rule RULE = {.name = "AdamW",
                                        .count_state = count_state,
                                        .update = update,
                                        .state_names = {"exp_avg", "exp_avg_sq"},
                                        .has_betas = true};
    return optimizer_create(c, &RULE, model, learning_rate, options, out);
}
