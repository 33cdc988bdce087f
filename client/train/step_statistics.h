/* Step statistics: the losses and counts of a step, summed over the job in one all-reduce. */
#pragma once

#include "tensor/tensor.h"

/* Its pointers point into `numbers`. */
typedef struct step_statistics {
    object base;
    int64_t micro_batches;
    int64_t count;   /* of `numbers` */
    double *losses;  /* of each micro-batch; one worker gives it, so that summing only gathers */
    double *targets; /* one number, for all micro-batches */
    double *buffers_updated; /* by buffer: above 0 if a micro-batch has updated it */
    double *slots_used;      /* by optimizer slot: above 0 if it has a gradient */
    double *squares;         /* with slots: the gradient's, as gradients_share_squares gives them */
    /* The losses on their way from a GPU: */
    struct gpu *gpu;            /* NULL until there is one */
    struct queued_loss *queued; /* in pinned memory, with room for every micro-batch */
    int64_t queued_count;
    double numbers[];
} step_statistics;

/* A new reference to statistics that are all zero; NULL after an error. */
step_statistics *step_statistics_create(hp_ctx *c, int64_t micro_batches, int64_t buffers,
                                        int64_t slots);

void step_statistics_clear(step_statistics *self);

/* Starts to fetch a micro-batch's loss from a GPU, without waiting for it. False if the loss is not
 * of that kind, and the caller has to read it. */
bool step_statistics_queue_loss(hp_ctx *c, step_statistics *self, int64_t index, tensor *loss);

/* Waits once for all the queued losses, and enters them in `losses`. */
void step_statistics_collect_losses(hp_ctx *c, step_statistics *self);

bool step_statistics_all_reduce(hp_ctx *c, step_statistics *self);

/* The mean loss over the targets. The losses are summed in the fixed summation tree. */
double step_statistics_mean_loss(const step_statistics *self);
