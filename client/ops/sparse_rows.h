/* Adds an embedding's gradient to one that its table has already, as when it is tied to a model's
 * last layer, without making a second table of mostly zeros. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* table[indices[i]] += rows[i]. The rows of one index
 * are summed first, so the bits are those of adding the whole other table. False if the operands
 * are not plain float32 on one device, and then it does nothing. */
bool sparse_rows_add(hp_ctx *c, tensor *table, hp_tensor rows, hp_tensor indices);
