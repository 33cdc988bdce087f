/* The collectives that move DTensors, and the log of them. */
#pragma once

#include "tensor/dtensor/overlap.h"

/* Each fills the local part of `to`, which is row-major. Every member of the group along `over`
 * calls it. On meta they only log. */

/* Sends every member what it needs and this worker has. `is_same_for_all` allows an all-gather. */
void dtensor_exchange(hp_ctx *c, const tensor *to, const tensor *from, axis_set over,
                      bool is_same_for_all);

/* Along one axis on which `from` is partial: an all-reduce, or a reduce-scatter if `to` is sharded
 * there. */
void dtensor_reduce(hp_ctx *c, const tensor *to, const tensor *from, int axis);

/* Overwrites a row-major plain tensor with that of the mesh's first worker. */
void dtensor_broadcast(hp_ctx *c, const tensor *whole, const hp_layout *bound_for);

/* Gives every member `count` numbers of each, in the order of the members. */
void dtensor_all_gather_numbers(hp_ctx *c, hp_mesh *mesh, axis_set over, const char *subject,
                                double *all, int64_t count);

/* Adds up the members' sizes of one dimension. */
void dtensor_sum_sizes(hp_ctx *c, hp_mesh *mesh, axis_set over, int64_t *size);
