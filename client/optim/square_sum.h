/* Adds up the squares of many gradients exactly, on whichever devices they are. The host waits for
 * a GPU once for them all. */
#pragma once

#include "kernels/math/exact_sum.h"
#include "runtime/task_list.h"
#include "tensor/tensor.h"

/* All zeros is an empty sum. It must not move until square_sum_finish, which has to follow. */
typedef struct square_sum {
    exact_sum on_host;
    task_list tasks;   /* that have yet to add to `on_host` */
    struct gpu *gpu;   /* of the latest tensor that was on one, or NULL */
    exact_sum *on_gpu; /* a device address */
} square_sum;

/* Adds a row-major tensor, or a DTensor's local part, which has to last until the sum is finished.
 */
void square_sum_add(hp_ctx *c, square_sum *self, const tensor *t);

/* Gives the sum, with its digits carried. */
exact_sum square_sum_finish(hp_ctx *c, square_sum *self);

/* The sum for one tensor. */
exact_sum square_sum_of(hp_ctx *c, const tensor *t);
