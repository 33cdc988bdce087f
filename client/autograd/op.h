/* The descriptor that defines an op, and the dispatcher that runs any of them. */
#pragma once

#include "hp/ops.h"
#include "tensor/copy.h"

enum { OP_MAX_OPERANDS = 32, OP_MAX_SAVING = 8 };

/* Sets of an op's first operands. */
typedef uint32_t operand_set;
#define OP_INPUT(index) (1U << (index))
#define OP_OUTPUT(index) (1U << (OP_MAX_SAVING + (index)))

typedef struct op op;

typedef struct op_call {
    const op *op;
    const void *attributes;
    int input_count;
    int output_count;
    tensor *inputs[OP_MAX_OPERANDS]; /* NULL where an optional one is absent */
    tensor *outputs[OP_MAX_OPERANDS];
} op_call;

/* What backward remembers of every operand. */
typedef struct spec {
    hp_dtype dtype; /* HP_NO_DTYPE if it was absent */
    shape shape;
} spec;

/* What a backward rule works with, in a scope of its own. */
typedef struct op_gradients {
    const void *attributes;
    int input_count;
    int output_count;
    const spec *input_specs;
    const spec *output_specs;
    bool needed[OP_MAX_OPERANDS];    /* for each input */
    hp_tensor inputs[OP_MAX_SAVING]; /* those that were saved */
    hp_tensor outputs[OP_MAX_SAVING];
    hp_tensor grads[OP_MAX_OPERANDS]; /* of the outputs; with several, some may be NULL */
    /* To fill where needed. The engine sums away broadcast dimensions and converts the dtype. */
    hp_tensor results[OP_MAX_OPERANDS];
} op_gradients;

/* A case for the harness that tests every op; see docs/architecture.md. */
typedef struct op_sample {
    const char *inputs; /* as in "2x3 int5:2 -" */
    const char *torch;  /* the same in PyTorch, of a, b, c...; NULL if it has no equal */
    const void *attributes;
} op_sample;

struct op {
    const char *name;
    size_t attributes_size;
    operand_set optional; /* inputs that may be NULL */

    /* Checks the inputs, and adds the outputs with op_add_output or op_add_view. */
    bool (*infer)(hp_ctx *c, op_call *call);

    /* Fills the outputs, unless they are views. Operands in `dense` reach it row-major
     * and in their widened dtype, and those in `rows` likewise but with only their last dimension
     * sure to be dense. */
    bool (*kernel)(hp_ctx *c, const op_call *call);
    operand_set dense;
    operand_set rows;

    /* Written with ops, so that it can be differentiated in turn. NULL if the op cannot be. */
    void (*backward)(hp_ctx *c, op_gradients *g);
    operand_set saves[OP_MAX_SAVING]; /* for each input, what its gradient is computed from */
    operand_set constant;             /* floating outputs that have no gradient */

    const void *family;       /* for an infer and a kernel that serve several ops */
    const op_sample *samples; /* up to one without inputs */
};

#define OP_ALL (~(operand_set)0)
#define OP_SAMPLES(...)              \
    .samples = (const op_sample[]) { \
        __VA_ARGS__, {               \
            0                        \
        }                            \
    }

/* Defines `<name>_op`, and enters it in the list that the harness walks. */
#define OP_DEFINE(op_name, ...)                              \
    const op op_name##_op = {.name = #op_name, __VA_ARGS__}; \
    static const op *const op_name##_entry __attribute__((used, section("hp_ops"))) = &op_name##_op

/* A fused backward kernel as an op. The samples of the op whose rule calls it test it too. */
#define OP_DEFINE_FUSED(op_name, ...) static const op op_name##_op = {.name = #op_name, __VA_ARGS__}

/* Runs the op, and records it if a gradient will be needed. `outputs` must have room for all that
 * the op gives; after an error they are poison. */
void op_run(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
            int input_count, hp_tensor *outputs, int output_count);

/* The same, for the first output alone. */
hp_tensor op_apply(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
                   int input_count);

/* Writes the two arguments of a list of tensors. */
#define TENSORS(...)                  \
    (const hp_tensor[]){__VA_ARGS__}, \
        (int)(sizeof((const hp_tensor[]){__VA_ARGS__}) / sizeof(hp_tensor))

/* ---- For infer ---- */

/* Adds a row-major output, which the dispatcher will allocate. Its strides may be rearranged. */
tensor *op_add_output(hp_ctx *c, op_call *call, hp_dtype dtype, const shape *of);

/* Adds an alias of the first input, to be given its own shape and strides. */
tensor *op_add_view(hp_ctx *c, op_call *call);

/* For an op whose one output is like its first input, which is floating. */
bool op_infer_like_floating_input(hp_ctx *c, op_call *call);

/* Checks that the inputs in `which` that are present have one floating dtype, and gives it. */
bool op_floating_dtype(hp_ctx *c, const op_call *call, operand_set which, hp_dtype *dtype);

/* ---- For the public functions, which check their arguments under the op's name ---- */

/* The tensor behind an argument, or NULL after an error. From here until the next op has run, or
 * op_abandon, errors name `op_name`. */
const tensor *op_begin(hp_ctx *c, const char *op_name, hp_tensor argument);

/* Gives poison. */
hp_tensor op_abandon(hp_ctx *c);
