/* The entry points of activation checkpointing (hp_recompute, PyTorch's checkpoint) and of
 * activation offload (hp_swap, PyTorch's save_on_cpu). region.c does the work of the first, and
 * tensor/offload.c that of the second. */
#include "autograd/recompute/recompute.h"

#include "autograd/recompute/region.h"
#include "runtime/sized.h"

hp_retention hp_policy_save_costly(void *payload, const hp_op_info *asked) {
    (void)payload;
    return asked && asked->is_costly ? HP_RETENTION_SAVE : HP_RETENTION_RECOMPUTE;
}

bool hp_ctx_is_replaying(const hp_ctx *c) {
    return c && ctx_is_recomputing(c);
}

static bool check_operands(hp_ctx *c, const block_operands *io) {
    if (io->input_count < 0 || io->input_count > OP_MAX_OPERANDS || io->output_count < 0 ||
        io->output_count > OP_MAX_OPERANDS)
        return REJECT(c, "a block can have 0 to %d inputs and as many outputs", OP_MAX_OPERANDS);
    return (io->input_count == 0 || ctx_require(c, io->inputs, "the list of inputs")) &&
           (io->output_count == 0 || ctx_require(c, io->outputs, "the list of outputs")) &&
           ctx_ok(c);
}

/* The caller's outputs may be its inputs too, so they are written last. */
static void write_outputs(hp_ctx *c, const block_operands *io, const hp_tensor *results) {
    for (int64_t i = 0; io->outputs && i < io->output_count; i++)
        io->outputs[i] = ctx_ok(c) ? results[i] : POISON;
}

static void warn_if_no_tensor(hp_ctx *c, const block_operands *io) {
    for (int64_t i = 0; i < io->input_count; i++)
        if (io->inputs[i])
            return;
    ctx_warn(c, "recompute: no argument is a tensor, so only the block's weights and payload can "
                "get gradients");
}

void recompute_block(hp_ctx *c, closure *block, const block_operands *io,
                     const hp_recompute_options *options) {
    hp_tensor results[OP_MAX_OPERANDS] = {0};
    if (check_operands(c, io)) {
        warn_if_no_tensor(c, io);
        if (c->mode.grad_enabled)
            region_run(c, block, options, io->inputs, (int)io->input_count, results,
                       (int)io->output_count);
        else
            closure_run(c, block, io->inputs, io->input_count, results, io->output_count);
    }
    write_outputs(c, io, results);
}

void recompute_destroy_policy(const hp_recompute_options *options) {
    if (options->policy_destroy)
        options->policy_destroy(options->policy_payload);
}

hp_status hp_recompute(hp_ctx *c, const hp_callback *given_block, const hp_tensor *inputs,
                       int64_t input_count, hp_tensor *outputs, int64_t output_count,
                       const hp_recompute_options *given) {
    hp_recompute_options options;
    SIZED_READ(c, &options, given, "hp_recompute_options");
    closure *block = closure_take(c, given_block, "the block");
    recompute_block(c, block, BLOCK_OPERANDS(inputs, input_count, outputs, output_count), &options);
    recompute_destroy_policy(&options);
    object_release(c, block);
    return hp_check(c);
}

save_destination offload_scope_begin(hp_ctx *c) {
    save_destination outer = c->mode.save_to;
    c->mode.save_to = ctx_is_recomputing(c) ? SAVE_TO_MEMORY : SAVE_TO_FILE;
    return outer;
}

void offload_scope_end(hp_ctx *c, save_destination outer) {
    c->mode.save_to = outer;
    if (outer != SAVE_TO_FILE)
        offload_flush(c);
}

hp_status hp_swap(hp_ctx *c, const hp_callback *given_block, const hp_tensor *inputs,
                  int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    block_operands io = {.inputs = inputs,
                         .input_count = input_count,
                         .outputs = outputs,
                         .output_count = output_count};
    hp_tensor results[OP_MAX_OPERANDS] = {0};
    closure *block = closure_take(c, given_block, "the block");
    if (check_operands(c, &io)) {
        save_destination outer = offload_scope_begin(c);
        closure_run(c, block, inputs, input_count, results, output_count);
        offload_scope_end(c, outer);
    }
    write_outputs(c, &io, results);
    object_release(c, block);
    return hp_check(c);
}
