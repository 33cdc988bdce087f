/* The collectives that move DTensors, and the debug log of them. Every member of the group along
 * the given axes makes the call. On meta they only log. */
#pragma once

#include "tensor/dtensor/overlap.h"

/* Fills the row-major local part of `to` with what the members hold of `from`: by an all-to-all, or
 * by an all-gather if each sends the same to all. */
void dtensor_exchange(hp_ctx *c, const tensor *to, const tensor *from, axis_set over,
                      bool is_same_for_all);

/* Fills the row-major local part of `to` by reducing `from` along an axis on which that is partial:
 * by an all-reduce, or by a reduce-scatter if `to` is sharded there. */
void dtensor_reduce(hp_ctx *c, const tensor *to, const tensor *from, int axis);

/* Overwrites a row-major plain tensor with that of the mesh's first worker. It is about to get the
 * layout `bound_for`. */
void dtensor_broadcast(hp_ctx *c, const tensor *whole, const hp_layout *bound_for);

/* All-gathers `count` numbers of each member in place, in the order of the members. */
void dtensor_all_gather_numbers(hp_ctx *c, hp_mesh *mesh, axis_set over, const char *subject,
                                double *all, int64_t count);

/* All-reduces the members' sizes of one dimension to their sum. */
void dtensor_sum_sizes(hp_ctx *c, hp_mesh *mesh, axis_set over, int64_t *size);
