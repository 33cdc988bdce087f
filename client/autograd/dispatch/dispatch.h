/* The descriptor that defines an op, and the dispatcher that runs any of them. */
#pragma once

#include "autograd/context.h"
#include "hp/functional.h"
#include "hp/ops.h"
#include "tensor/copy.h"

enum { OP_MAX_OPERANDS = 32, OP_MAX_SAVING = 8 };

/* Sets of an op's first operands. */
typedef uint32_t operand_set;
#define OP_INPUT(index) (1U << (index))
#define OP_OUTPUT(index) (1U << (OP_MAX_SAVING + (index)))

typedef struct op op;
typedef struct rule rule;

typedef struct op_call {
    const op *op;
    const void *attributes;
    int input_count;
    int output_count;
    tensor *inputs[OP_MAX_OPERANDS]; /* NULL where an optional one is absent */
    tensor *outputs[OP_MAX_OPERANDS];
    const tensor *room;                               /* see op_apply_out */
    bool is_sharded;                                  /* the operands are DTensors */
    const hp_layout *needed_layouts[OP_MAX_OPERANDS]; /* then, for the inputs */
    /* In the call on their local parts, and otherwise NULL: */
    const struct op_call *whole;
    const tile *place; /* where the first output lies in its whole */
} op_call;

/* What backward remembers of every operand. */
typedef struct spec {
    hp_dtype dtype; /* HP_NO_DTYPE if it was absent */
    shape shape;
    const hp_layout *layout; /* NULL for a plain tensor */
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
    void *held; /* see node_extras */
    hp_tensor listed[OP_MAX_OPERANDS];
    int listed_count;
    hp_tensor grads[OP_MAX_OPERANDS]; /* of the outputs; with several, some may be NULL */
    /* These two spare a large parameter's gradient a copy. Either may be NULL for any input. */
    const tensor *grad_buffers[OP_MAX_SAVING]; /* where its result is best made; see op_apply_out */
    /* The plain, row-major sum of its results so far. A rule may add to that and give no result,
     * if it comes to the same bits. */
    tensor *accumulated[OP_MAX_SAVING];
    /* To fill where needed. The engine sums away broadcast dimensions and converts the dtype. */
    hp_tensor results[OP_MAX_OPERANDS];
} op_gradients;

/* A case for the harness that tests every op; see docs/contributing.md. */
typedef struct op_sample {
    const char *inputs; /* as in "2x3 int5:2 -" */
    const char *torch;  /* the same in PyTorch, of a, b, c...; NULL if it has no equal */
    const void *attributes;
} op_sample;

/* An op written with other ops. It runs in a scope of its own. */
typedef hp_tensor op_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs);

struct op {
    const char *name;
    size_t attributes_size;
    operand_set optional; /* inputs that may be NULL */

    /* A composite op has this, and neither infer, kernel nor backward. */
    op_formula *compose;
    bool widens; /* its formula gets 16-bit floats as float32, so that only the result is rounded */

    /* Checks the inputs, and adds the outputs with op_add_output or op_add_view. */
    bool (*infer)(hp_ctx *c, op_call *call);

    /* Fills the outputs, unless they are views. Operands in `dense` reach it row-major
     * and in their widened dtype, and those in `rows` likewise but with only their last dimension
     * sure to be dense. */
    bool (*kernel)(hp_ctx *c, const op_call *call);
    operand_set dense;
    operand_set rows;
    operand_set strided; /* likewise, with any strides */
    bool is_costly;      /* slow for the size of its outputs, so better saved than recomputed */
    /* Of such an op: its arithmetic for each element of the first output. Others count as 1. */
    int64_t (*work)(const op_call *call);

    /* Written with ops, so that it can be differentiated in turn. NULL if the op cannot be. */
    void (*backward)(hp_ctx *c, op_gradients *g);
    /* If the rule calls a fused kernel: the forward once more, to differentiate under create_graph.
     * All inputs must be saved. */
    op_formula *unfused;
    operand_set saves[OP_MAX_SAVING]; /* for each input, what its gradient is computed from */
    operand_set constant;             /* floating outputs that have no gradient */

    /* Its sharding rule, and the sets of inputs that it is linear in; see autograd/sharding/rule.h.
     */
    void (*shard)(rule *r);
    operand_set linear[2];
    /* Adapts a copy of attributes that hold sizes, given the shapes of the local outputs. */
    void (*localize)(void *attributes, const shape *outputs);
    bool handles_layouts; /* it makes or unmakes DTensors itself, and has no rule */
    bool
        unshares; /* a view of its input in the needed layout, which must not be the given memory */
    bool shows_gradients; /* to the user, so they must have their tensors' layouts */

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

/* An op that is tested in another way, as a fused backward is by its forward's samples. */
#define OP_DEFINE_UNLISTED(op_name, ...) \
    static const op op_name##_op = {.name = #op_name, __VA_ARGS__}

/* Runs the op, and records it if a gradient will be needed. `outputs` must have room for all that
 * the op gives; after an error they are poison. */
void op_run(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
            int input_count, hp_tensor *outputs, int output_count);

/* The same, for the first output alone. */
hp_tensor op_apply(hp_ctx *c, const op *which, const void *attributes, const hp_tensor *inputs,
                   int input_count);

/* The same. The output takes the memory of `room`, a row-major tensor, if it is like that. */
hp_tensor op_apply_out(hp_ctx *c, const tensor *room, const op *which, const void *attributes,
                       const hp_tensor *inputs, int input_count);

/* The same for an op of one input or two, and no attributes, as the public function hp_<name>. */
#define OP_EXPORT_UNARY(name)                        \
    hp_tensor hp_##name(hp_ctx *c, hp_tensor x) {    \
        return op_apply(c, &name##_op, NULL, &x, 1); \
    }
#define OP_EXPORT_BINARY(name)                                  \
    hp_tensor hp_##name(hp_ctx *c, hp_tensor a, hp_tensor b) {  \
        return op_apply(c, &name##_op, NULL, HP_TENSORS(a, b)); \
    }

/* Where the call's outputs belong: on meta if any input is. */
const device *op_device(const hp_ctx *c, const op_call *call);

/* Gives storage to outputs that are not views, and fills it. */
bool op_compute(hp_ctx *c, const op_call *call, const device *where);

/* In anomaly mode: fails if `result`, which is `role` number `index`, has a NaN. */
void anomaly_check(hp_ctx *c, tensor *result, const char *role, int index, tensor *const *inputs,
                   int input_count);

/* For a kernel: what it has of a dimension of an input, and the axes that cut that dimension. */
stripe op_stripe_of_input(const op_call *call, int input, int dimension);
axis_set op_axes_cutting_input(const op_call *call, int input, int dimension);

/* ---- For infer ---- */

/* Adds a row-major output, which the dispatcher will allocate. Its strides may be rearranged. */
tensor *op_add_output(hp_ctx *c, op_call *call, hp_dtype dtype, const shape *of);

/* Adds an alias of the first input, to be given its own shape and strides. */
tensor *op_add_view(hp_ctx *c, op_call *call);

/* For an op whose one output is like its first input, which is floating. */
bool op_infer_like_floating_input(hp_ctx *c, op_call *call);

/* Checks that the inputs in `which` that are present have one floating dtype, and gives it. */
bool op_floating_dtype(hp_ctx *c, const op_call *call, operand_set which, hp_dtype *dtype);

/* The same for an op that takes part in mixed precision. There float32 and bfloat16 may be mixed,
 * and the result is bfloat16. */
bool op_lowered_dtype(hp_ctx *c, const op_call *call, operand_set which, hp_dtype *dtype);

/* A `localize` for attributes that are the output's shape, and for those that begin with its spec.
 */
void op_localize_shape(void *attributes, const shape *outputs);
void op_localize_spec(void *attributes, const shape *outputs);

/* For a factory: adds an output with the spec's layout, which is not partial. */
bool op_add_output_like(hp_ctx *c, op_call *call, const spec *like);

/* ---- For the public functions, which check their arguments under the op's name ---- */

/* The tensor behind an argument, or NULL after an error. From here until the next op has run, or
 * op_abandon, errors name `op_name`. */
const tensor *op_begin(hp_ctx *c, const char *op_name, hp_tensor argument);

/* Gives poison. */
hp_tensor op_abandon(hp_ctx *c);
