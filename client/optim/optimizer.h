/* What all optimizers share. A step has two halves, so that a trainer can vote between them:
 * measuring the gradients may fail, and applying them cannot. */
#pragma once

#include "hp/optimizer.h"
#include "nn/module.h"

enum { OPTIMIZER_MAX_STATE = 2 };

typedef struct optimizer_slot {
    parameter parameter; /* the model holds it */
    tensor *state[OPTIMIZER_MAX_STATE];
    const hp_layout *layout; /* of the parameter, whose local part the state is like */
    int64_t steps;           /* in which it had a gradient */
    double learning_rate;
    double weight_decay;
} optimizer_slot;

typedef struct optimizer_update {
    const hp_optimizer *optimizer;
    const optimizer_slot *slot;
    const tensor *weight; /* this worker's part */
    const tensor *grad;   /* row-major */
    double grad_scale;
    double rate;
} optimizer_update;

typedef struct optimizer_rule {
    const char *name;
    int (*count_state)(const hp_optimizer *settings); /* tensors like the parameter, all zeros */
    void (*update)(hp_ctx *c, const optimizer_update *update);
    const char *state_names[OPTIMIZER_MAX_STATE]; /* as in PyTorch */
    bool has_betas;                               /* and an epsilon, in place of a momentum */
} optimizer_rule;

struct hp_optimizer {
    object base;
    const optimizer_rule *rule;
    hp_module *model;
    optimizer_slot *slots;
    int64_t slot_count;
    int64_t steps_done;

    double learning_rate;
    hp_schedule schedule;
    double clip;
    double weight_decay;
    double betas[2];
    double epsilon;
    double momentum;
    bool nesterov;
};

hp_status optimizer_create(hp_ctx *c, const optimizer_rule *rule, hp_module *model,
                           double learning_rate, const hp_optimizer_options *options,
                           hp_optimizer **out);

/* Takes this worker's row-major part of the gradient, or NULL, for each slot; a factor on them all;
 * and their norm with that factor. */
void optimizer_apply(hp_ctx *c, hp_optimizer *self, tensor *const *grads, double scale,
                     double norm);

/* Before a step. Allocates the state of parameters that were on meta. Fails if one has no values
 * yet, or has come to require a gradient since the optimizer was made. */
bool optimizer_prepare(hp_ctx *c, hp_optimizer *self);

/* Only the first of those. With `afresh` all the state is replaced with zeros, in the shapes that
 * the parameters' parts have now. */
bool optimizer_allocate(hp_ctx *c, hp_optimizer *self, bool afresh);

bool optimizer_check_amount(hp_ctx *c, const char *name, double value);

/* Of the next step, outside any group. */
double optimizer_rate(const hp_optimizer *self);

/* Every setting, for comparing between workers. */
phrase optimizer_describe(const hp_optimizer *self);
