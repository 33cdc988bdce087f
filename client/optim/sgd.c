/* Stochastic gradient descent, with PyTorch's momentum. */
#include "optim/optimizer.h"

typedef struct sgd_arguments {
    const optimizer_update *update;
    const void *grad;
    void *weight;
    void *velocity; /* NULL without momentum */
} sgd_arguments;

#define DEFINE_SGD(name, type)                                                                    \
    static void name(const void *arguments, piece part) {                                         \
        typedef type real;                                                                        \
        const sgd_arguments *a = arguments;                                                       \
        const optimizer_update *u = a->update;                                                    \
        const real *grads = a->grad;                                                              \
        real *weight = a->weight;                                                                 \
        real *velocity = a->velocity;                                                             \
        real momentum = (real)u->optimizer->momentum;                                             \
        for (int64_t i = part.begin; i < part.end; i++) {                                         \
            real step = grads[i] * (real)u->grad_scale + (real)u->slot->weight_decay * weight[i]; \
            if (velocity) {                                                                       \
                velocity[i] = momentum * velocity[i] + step;                                      \
                step = u->optimizer->nesterov ? step + momentum * velocity[i] : velocity[i];      \
            }                                                                                     \
            weight[i] -= (real)u->rate * step;                                                    \
        }                                                                                         \
    }

DEFINE_SGD(update_floats, float)
DEFINE_SGD(update_doubles, double)

static void update(hp_ctx *c, const optimizer_update *u) {
    const tensor *weight = u->weight;
    sgd_arguments arguments = {.update = u,
                               .grad = tensor_host_data(c, u->grad),
                               .weight = tensor_host_data(c, weight),
                               .velocity = tensor_host_data_or_null(c, u->slot->state[0])};
    pool_for(c, weight->dtype == HP_FLOAT32 ? update_floats : update_doubles, &arguments,
             tensor_count(weight), POOL_GRAIN);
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
