/* Stochastic gradient descent, with PyTorch's momentum. */
#include "kernels/nn/optimizers.h"
#include "optim/optimizer.h"

static void update(hp_ctx *c, const optimizer_update *u) {
    sgd_arguments arguments = {
        .weight = tensor_data(u->weight),
        .momentum_buffer = tensor_data_or_null(u->slot->state[0]),
        .grad = tensor_data(u->grad),
        .grad_scale = u->grad_scale,
        .learning_rate = u->learning_rate,
        .weight_decay = u->slot->weight_decay,
        .momentum = u->optimizer->momentum,
        .nesterov = u->optimizer->nesterov,
    };
    kernel_sgd(c, u->tasks, u->weight->dtype, &arguments, tensor_count(u->weight));
}

static int count_state(const hp_optimizer *settings) {
    return settings->momentum != 0;
}

hp_status hp_sgd_create(hp_ctx *c, hp_module *model, double learning_rate,
                        const hp_optimizer_options *options, hp_optimizer **out) {
    static const optimizer_rule RULE = {.name = "SGD",
                                        .count_state = count_state,
                                        .update = update,
                                        .state_names = {"momentum_buffer"}};
    return optimizer_create(c, &RULE, model, learning_rate, options, out);
}
