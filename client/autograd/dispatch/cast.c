/* Casting and cloning, which are one op. The dispatcher uses it to widen a composite op's
 * inputs. */
#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"

typedef struct copy_attributes {
    hp_dtype dtype; /* HP_NO_DTYPE for the input's */
} copy_attributes;

static bool infer(hp_ctx *c, op_call *call) {
    hp_dtype dtype = ((const copy_attributes *)call->attributes)->dtype;
    return op_add_output(c, call, dtype ? dtype : call->inputs[0]->dtype, &call->inputs[0]->shape);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    tensor_copy(c, call->outputs[0], call->inputs[0]);
    return true;
}

static void backward(hp_ctx *c, op_gradients *g) {
    (void)c;
    g->results[0] = g->grads[0];
}

OP_DEFINE(copy, sizeof(copy_attributes), .shard = rule_elementwise, .linear = {OP_INPUT(0)},
          .infer = infer, .kernel = kernel, .runs_on_gpu = op_gpu_has_dtypes,
          .takes_host_scalars = true, .backward = backward,
          OP_SAMPLES({"2x3", "a.clone()", &(copy_attributes){0}},
                     {"0x2", "a.clone()", &(copy_attributes){0}},
                     {"2x3", "a.double()", &(copy_attributes){HP_FLOAT64}},
                     {"7", "a.int()", &(copy_attributes){HP_INT32}},
                     {"int3:7", "a.bool()", &(copy_attributes){HP_BOOL}}));

hp_tensor hp_clone(hp_ctx *c, hp_tensor x) {
    return op_apply(c, &copy_op, &(copy_attributes){0}, HP_TENSORS(x));
}

hp_tensor hp_cast(hp_ctx *c, hp_tensor x, hp_dtype dtype) {
    tensor *found = tensor_of(c, x);
    if (!found || !dtype_check(c, dtype))
        return POISON;
    if (found->dtype == dtype && !found->is_number)
        return tensor_new_handle(c, found);
    return op_apply(c, &copy_op, &(copy_attributes){dtype}, HP_TENSORS(x));
}
