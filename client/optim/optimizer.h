/* What all optimizers share. A step has two halves, so that a trainer can vote between them:
 * optimizer_prepare and measuring the gradient norm may fail, and optimizer_apply cannot, unless
 * a GPU's driver does. */
#pragma once

#include "hp/optimizer.h"
#include "nn/module.h"
#include "runtime/task_list.h"

enum { OPTIMIZER_MAX_STATE = 2 };

/* One parameter's state and settings: PyTorch's `state[p]`, with the options of its group. */
typedef struct optimizer_slot {
    parameter parameter;                /* the model holds it */
    tensor *state[OPTIMIZER_MAX_STATE]; /* on the parameter's device */
    tensor *best; /* like the state but in host memory, if the optimizer keeps the best weights */
    const hp_layout *layout; /* of the parameter, whose local part the state is like */
    int64_t steps;           /* how many steps have updated it */
    double learning_rate;
    double weight_decay;
} optimizer_slot;

/* What the update of one parameter takes. */
typedef struct optimizer_update {
    task_list *tasks; /* to which the rule adds its kernel, with the weight's device current */
    const hp_optimizer *optimizer;
    const optimizer_slot *slot;
    const tensor *weight; /* this worker's part */
    const tensor *grad;   /* row-major */
    double grad_scale;    /* a factor on the gradient, with clipping's in it */
    double learning_rate; /* with the schedule's factor in it */
} optimizer_update;

/* An update rule, such as AdamW. */
typedef struct optimizer_rule {
    const char *name;
    /* How many state tensors a parameter has. Each has its shape, and starts as zeros. */
    int (*count_state)(const hp_optimizer *settings);
    void (*update)(hp_ctx *c, const optimizer_update *update);
    const char *state_names[OPTIMIZER_MAX_STATE]; /* as in PyTorch */
    bool has_betas; /* it takes betas and an epsilon, and no momentum */
} optimizer_rule;

struct hp_optimizer {
    object base;
    const optimizer_rule *rule;
    hp_module *model;
    optimizer_slot *slots;
    int64_t slot_count;
    int64_t steps_done;
    struct training_history *history; /* or NULL */
    bool keeps_best;

    double learning_rate;
    hp_schedule schedule;
    double clip;
    double weight_decay;
    double betas[2];
    double epsilon;
    double momentum;
    bool nesterov;
};

/* Makes an optimizer with a slot for each parameter of `model` that requires a gradient. */
hp_status optimizer_create(hp_ctx *c, const optimizer_rule *rule, hp_module *model,
                           double learning_rate, const hp_optimizer_options *options,
                           hp_optimizer **out);

/* Clips the gradients and updates the parameters. It needs no memory and no communication. `grads`
 * has, for each slot, this worker's row-major part of the gradient, or NULL. `scale` is a factor on
 * them all, and `norm` is their norm with that factor. */
void optimizer_apply(hp_ctx *c, hp_optimizer *self, tensor *const *grads, double scale,
                     double norm);

/* Readies a step, and allocates the state of parameters that were on meta. Fails if a parameter has
 * no values yet, or has come to require a gradient since the optimizer was made. */
bool optimizer_prepare(hp_ctx *c, hp_optimizer *self);

/* Allocates the state that is missing. With `afresh` all the state is replaced with zeros, in the
 * shapes that the parameters' parts have now. */
bool optimizer_allocate(hp_ctx *c, hp_optimizer *self, bool afresh);

/* Fails unless the setting `name` is finite and not negative. */
bool optimizer_check_amount(hp_ctx *c, const char *name, double value);

/* The learning rate of the next step, for a parameter that is in no group. */
double optimizer_rate(const hp_optimizer *self);

/* Every setting in words, for comparing between workers. */
phrase optimizer_describe(const hp_optimizer *self);
