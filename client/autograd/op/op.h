/* The op descriptor: all that defines an op, from shape inference and kernel to its backward rule
 * and sharding rule, and the helpers that those are written with. */
#pragma once

#include "autograd/context.h"
#include "tensor/copy.h"

enum { OP_MAX_OPERANDS = 32, OP_MAX_SAVING = 8 };

/* A set of an op's first OP_MAX_SAVING inputs and outputs, as bits. */
typedef uint32_t operand_set;
#define OP_INPUT(index) (1U << (index))
#define OP_OUTPUT(index) (1U << (OP_MAX_SAVING + (index)))

typedef struct op op;
typedef struct rule rule;

/* One call of an op, as `infer` and the kernel see it. */
typedef struct op_call {
    const op *op;
    const void *attributes;
    int input_count;
    int output_count;
    tensor *inputs[OP_MAX_OPERANDS]; /* NULL where an optional one is absent */
    tensor *outputs[OP_MAX_OPERANDS];
    const tensor *out; /* memory for the first output, or NULL; see op_apply_out */
    bool is_sharded;   /* the operands are DTensors */
    /* The inputs' layouts for the kernel, if `is_sharded`. */
    const hp_layout *needed_layouts[OP_MAX_OPERANDS];
    /* In the call on the local parts of DTensors: the call on the whole tensors, and where the
     * first output lies in its whole. Otherwise both are NULL. */
    const struct op_call *whole;
    const tile *place;
} op_call;

/* A tensor's metadata without its data. Backward has it for every operand. */
typedef struct spec {
    hp_dtype dtype; /* HP_NO_DTYPE if it was absent */
    shape shape;
    const hp_layout *layout; /* NULL for a plain tensor */
    const device *device;    /* where the tensor was; NULL in the spec of one to be made */
} spec;

static inline spec spec_of_tensor(const tensor *t) {
    return (spec){.dtype = t->dtype,
                  .shape = t->shape,
                  .layout = t->layout,
                  .device = t->storage ? tensor_device(t) : NULL};
}

/* What a backward rule works with, in a scope of its own. */
typedef struct op_gradients {
    const void *attributes;
    int input_count;
    int output_count;
    const spec *input_specs;
    const spec *output_specs;
    bool needed[OP_MAX_OPERANDS];    /* for each input */
    hp_tensor inputs[OP_MAX_SAVING]; /* the saved tensors; NULL for the others */
    hp_tensor outputs[OP_MAX_SAVING];
    void *held; /* see node_extras */
    hp_tensor listed[OP_MAX_OPERANDS];
    int listed_count;
    hp_tensor grads[OP_MAX_OPERANDS]; /* of the outputs; with several, some may be NULL */
    /* `grad_buffers` and `accumulated` save a copy of a large parameter's gradient. An entry of
     * either may be NULL. */
    const tensor *grad_buffers[OP_MAX_SAVING]; /* where to compute each; see op_apply_out */
    /* The plain, row-major sum of each input's gradients so far. A backward rule may add to that
     * and give no result, if it comes to the same bits. */
    tensor *accumulated[OP_MAX_SAVING];
    /* The inputs' gradients, which the backward rule sets where `needed`. The engine sums away
     * broadcast dimensions and converts the dtype. */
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

    /* The formula of a composite op, which has neither infer, kernel nor backward. */
    op_formula *compose;
    bool widens; /* its formula gets 16-bit floats as float32, so that only the result is rounded */

    /* Checks the inputs, and adds the outputs with op_add_output or op_add_view. */
    bool (*infer)(hp_ctx *c, op_call *call);

    /* Fills the outputs, unless they are views. Operands in `dense`, `rows` and `strided` reach it
     * in their widened dtype. */
    bool (*kernel)(hp_ctx *c, const op_call *call);
    /* Whether the kernel can run this call with its operands on a GPU, which is then the current
     * device. Otherwise, and always for NULL, it runs on copies in host memory. This sees the
     * operands as `infer` left them, so the outputs have no storage. */
    bool (*runs_on_gpu)(const op_call *call);
    /* For a dry run: the most scratch memory that the kernel would hold on the planned GPU. It gets
     * the kernel's operands, but must not read them. NULL if that is little beside those. */
    int64_t (*gpu_scratch_bytes)(const hp_ctx *c, const op_call *call);
    /* For an op that moves data: the device of its outputs. Its kernel gets the inputs where they
     * are. */
    const device *(*destination)(const op_call *call);
    /* On a GPU too it takes host scalars as they are, as tensor_map does. */
    bool takes_host_scalars;
    operand_set dense;   /* contiguous: row-major, without gaps */
    operand_set rows;    /* contiguous in the last dimension */
    operand_set strided; /* with any strides */
    /* Inputs that it reads in their own format, if they are all of a compact storage. */
    operand_set compact;
    /* The outputs are plain tensors that fill one storage, where `infer` has placed them. */
    bool joins_outputs;
    bool is_costly; /* slow for the size of its outputs, so better saved than recomputed */
    /* A costly op's floating-point operations for each element of the first output. An op without
     * this function counts as 1. */
    int64_t (*work)(const op_call *call);

    /* The backward rule. It is written with ops, so that it can be differentiated in turn. NULL if
     * the op has no gradient. */
    void (*backward)(hp_ctx *c, op_gradients *g);
    /* If the backward rule calls a fused kernel: the forward as a formula, which is differentiated
     * instead under create_graph. All inputs must be saved. */
    op_formula *unfused;
    operand_set saves[OP_MAX_SAVING]; /* for each input, what its gradient is computed from */
    operand_set constant;             /* floating outputs that have no gradient */

    /* The op's sharding rule, and the sets of inputs that it is linear in; see sharding/rule.h. */
    void (*shard)(rule *r);
    operand_set linear[2];
    /* Adapts a copy of attributes that hold sizes, given the shapes of the local outputs. */
    void (*localize)(void *attributes, const shape *outputs);
    bool handles_layouts; /* it converts to or from DTensors, and has no sharding rule */
    /* The op's result is its input in the needed layout, and must not share the input's memory. */
    bool unshares;
    /* The backward rule shows gradients to the user, so they must have their tensors' layouts. */
    bool shows_gradients;

    const void *family;       /* for an infer and a kernel that serve several ops */
    const op_sample *samples; /* ends with one whose `inputs` is NULL */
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

/* ---- For formulas and backward rules ---- */

/* The dtype and shape of `x`, without a layout. After an error, a scalar of no dtype. */
spec op_spec_of(hp_ctx *c, hp_tensor x);

/* Whether `x` is a plain tensor. False for a DTensor, and after an error. */
bool op_is_plain_tensor(hp_ctx *c, hp_tensor x);

/* ---- For kernels ---- */

/* The usual `runs_on_gpu`: whether no operand is float64 or complex, but for host scalars in an op
 * that takes them. */
bool op_gpu_has_dtypes(const op_call *call);

/* This worker's part of a dimension of an input, and the mesh axes that shard that dimension. */
stripe op_stripe_of_input(const op_call *call, int input, int dimension);
axis_set op_axes_cutting_input(const op_call *call, int input, int dimension);

/* ---- For infer ---- */

/* Adds a row-major output, which the dispatcher will allocate. Its strides may be rearranged. */
tensor *op_add_output(hp_ctx *c, op_call *call, hp_dtype dtype, const shape *of);

/* Adds an alias of the first input, to be given its own shape and strides. */
tensor *op_add_view(hp_ctx *c, op_call *call);

/* The `infer` of an op whose one output is like its first input, which must be floating. */
bool op_infer_like_floating_input(hp_ctx *c, op_call *call);

/* Checks that the inputs in `which` that are present have one floating dtype, and gives it. */
bool op_floating_dtype(hp_ctx *c, const op_call *call, operand_set which, hp_dtype *dtype);

/* As op_floating_dtype, for an op that takes part in autocast. There float32 and bfloat16 may be
 * mixed, and the result is bfloat16. */
bool op_lowered_dtype(hp_ctx *c, const op_call *call, operand_set which, hp_dtype *dtype);

/* Two functions for an op's `localize`: for attributes that are the output's shape, and for
 * attributes that begin with its spec. */
void op_localize_shape(void *attributes, const shape *outputs);
void op_localize_spec(void *attributes, const shape *outputs);

/* For an op without inputs: adds an output with the spec's layout, which is not partial. */
bool op_add_output_like(hp_ctx *c, op_call *call, const spec *like);

/* Type promotion: the dtype that PyTorch computes these operands in. */
hp_dtype op_promote_dtypes(tensor *const *operands, int count);
