/* Optimizers, clipping and learning-rate schedules. */
#pragma once

#include "hp/module.h"

typedef struct hp_optimizer hp_optimizer;

typedef enum hp_schedule_kind { HP_SCHEDULE_CONSTANT = 0, HP_SCHEDULE_COSINE = 1 } hp_schedule_kind;

/* A factor on the learning rate. Counting steps from 0, it is (step + 1) / warmup during the
 * warm-up. Then it stays at 1, or follows half a cosine from 1 that reaches `floor` at `steps`. */
typedef struct hp_schedule {
    uint64_t size;
    int64_t kind; /* an hp_schedule_kind */
    int64_t warmup;
    int64_t steps;
    double floor;
} hp_schedule;

typedef struct hp_optimizer_options {
    uint64_t size;
    const hp_schedule *schedule;
    double clip;         /* scales the gradients down to this joint norm; 0: never */
    double weight_decay; /* on every parameter; 0: none */
    const double *betas; /* AdamW's two; by default 0.9 and 0.999 */
    double epsilon;      /* AdamW's; by default 1e-8 */
    double momentum;     /* SGD's; 0: none */
    int64_t nesterov;    /* not 0: SGD's momentum is Nesterov's */
    /* Not 0: the state includes a trainer's losses so far; see hp/history.h. */
    int64_t keeps_history;
    /* Not 0: it also includes the weights with the lowest validation loss, a copy of each parameter
     * that trains. It needs `keeps_history`, and a model without buffers. */
    int64_t keeps_best;
} hp_optimizer_options;

/* PyTorch's AdamW over the parameters of `model` that require a gradient. */
HP_API hp_status hp_adamw_create(hp_ctx *c, hp_module *model, double learning_rate,
                                 const hp_optimizer_options *options, hp_optimizer **out);

/* PyTorch's SGD, whose weight decay is added to the gradient. */
HP_API hp_status hp_sgd_create(hp_ctx *c, hp_module *model, double learning_rate,
                               const hp_optimizer_options *options, hp_optimizer **out);

/* A parameter group's settings. One that is NULL stays as it is. */
typedef struct hp_optimizer_group_options {
    uint64_t size;
    const double *learning_rate; /* before the schedule's factor */
    const double *weight_decay;
    int64_t only_vectors; /* not 0: of those that match, only such as norms' weights and biases */
} hp_optimizer_group_options;

/* Gives settings of their own to the parameters whose paths from the model match a shell pattern,
 * such as "*.bias". It is an error if none does. It can be called between steps, on every worker
 * alike. */
HP_API hp_status hp_optimizer_set_group(hp_ctx *c, hp_optimizer *optimizer, const char *pattern,
                                        const hp_optimizer_group_options *options);

/* Replaces the schedule, from the next step on; with none if it is NULL. Call it between steps, on
 * every worker alike. A recovery does not take it back. */
HP_API hp_status hp_optimizer_set_schedule(hp_ctx *c, hp_optimizer *optimizer,
                                           const hp_schedule *schedule);

/* Frees the optimizer and its state. NULL is ignored. */
HP_API void hp_optimizer_destroy(hp_ctx *c, hp_optimizer *optimizer);

/* Updates each parameter that has a gradient, and then clears the gradients. `norm`, unless NULL,
 * receives their joint norm before clipping. If that is not finite, the step is an error and
 * changes nothing. A trainer does all this itself. */
HP_API hp_status hp_optimizer_step(hp_ctx *c, hp_optimizer *optimizer, double *norm);
