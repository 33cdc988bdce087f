/* The dispatcher, which runs any op. An op's source file includes this. */
#pragma once

#include "autograd/op/op.h"
#include "hp/functional.h"
#include "hp/ops.h"

/* Runs the op, and records it if a gradient will be needed. `outputs` must have room for all that
 * the op gives; after an error they are poison. */
void op_run(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
            int input_count, hp_tensor *outputs, int output_count);

/* As op_run, for an op's first output alone. */
hp_tensor op_apply(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
                   int input_count);

/* As op_apply with PyTorch's `out=`: the output takes the memory of `out`, a row-major tensor, if
 * it has the same shape, dtype and device. */
hp_tensor op_apply_out(hp_ctx *c, const tensor *out, const op *which, const void *attributes,
                       const hp_tensor *inputs, int input_count);

/* As op_run, with `out` for the first output as in op_apply_out. */
void op_run_out(hp_ctx *c, const tensor *out, const op *which, const void *attributes,
                const hp_tensor *inputs, int input_count, hp_tensor *outputs, int output_count);

/* Define the public function hp_<name> of an op that has one input or two, and no attributes. */
#define OP_EXPORT_UNARY(name)                        \
    hp_tensor hp_##name(hp_ctx *c, hp_tensor x) {    \
        return op_apply(c, &name##_op, NULL, &x, 1); \
    }
#define OP_EXPORT_BINARY(name)                                  \
    hp_tensor hp_##name(hp_ctx *c, hp_tensor a, hp_tensor b) {  \
        return op_apply(c, &name##_op, NULL, HP_TENSORS(a, b)); \
    }

/* ---- For the public functions, which check their arguments under the op's name ---- */

/* The tensor behind an argument, or NULL after an error. From here until the next op has run, or
 * op_abandon, errors name `op_name`. */
const tensor *op_begin(hp_ctx *c, const char *op_name, hp_tensor argument);

/* Ends op_begin after an error, and gives the poison handle to return. */
hp_tensor op_abandon(hp_ctx *c);
