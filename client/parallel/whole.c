/* Gathers parameters across shards and stages. */
#include "parallel/whole.h"

#include <xxhash.h>

#include "parallel/pipeline.h"
#include "tensor/copy.h"
#include "tensor/redistribute.h"

/* Takes over `own`, which is NULL on a worker that does not hold the parameter. */
static tensor *pass_along_pipe(hp_ctx *c, const parallel *plan, const holding *held, tensor *own) {
    const tensor *value = held->value;
    int root = parallel_first_holder(plan, held);
    tensor *passed = root == parallel_own_place(plan)
                         ? object_retain(own)
                         : tensor_create(c, value->dtype, &value->shape);
    if (passed)
        hp_comm_broadcast(c, tensor_data(passed), tensor_count(passed), passed->dtype, root,
                          &(hp_comm_options){sizeof(hp_comm_options), plan->pipeline->groups[false],
                                             holding_path(held)});
    if (!own)
        return passed;
    object_release(c, passed);
    return own;
}

/* Plain and row-major, and perhaps the parameter's own memory. NULL after an error. */
static tensor *gather(hp_ctx *c, const parallel *plan, const holding *held) {
    tensor *whole = NULL;
    if (!held->value->is_elsewhere && tensor_check_has_data(c, held->value)) {
        tensor *plain = redistribute_to_plain(c, held->value, holding_path(held));
        whole = plain ? tensor_dense(c, plain, plain->dtype) : NULL;
        object_release(c, plain);
    }
    if (plan->pipeline && ctx_ok(c))
        whole = pass_along_pipe(c, plan, held, whole);
    if (ctx_ok(c))
        return whole;
    object_release(c, whole);
    return NULL;
}

uint64_t whole_hash(hp_ctx *c, const parallel *plan, hp_module *model) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) {
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for a hash");
        return 0;
    }
    XXH3_64bits_reset(state);
    for (int64_t i = 0; i < plan->count && ctx_ok(c); i++) {
        tensor *whole = gather(c, plan, plan->holdings[i]);
        if (whole)
            XXH3_64bits_update(state, tensor_data(whole), tensor_bytes(whole));
        object_release(c, whole);
    }
    const parameter_list *buffers = module_list(c, model, ROLE_BUFFER);
    for (size_t i = 0; buffers && i < buffers->count; i++)
        XXH3_64bits_update(state, tensor_data(buffers->items[i].value),
                           tensor_bytes(buffers->items[i].value));
    uint64_t hash = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return ctx_ok(c) ? hash : 0;
}

hp_tensor hp_parallel_gather(hp_ctx *c, hp_module *model, const char *path) {
    parallel *plan = parallel_of(c, model);
    if (plan && plan->is_in_pass)
        ctx_set_error(c, HP_ERROR_STATE, "a parameter cannot be gathered while its model runs");
    scope opened = scope_open(c);
    const tensor *value = tensor_of(c, hp_parameter(c, model, path));
    tensor *whole = plan && value ? gather(c, plan, parallel_find(plan, value, 0)) : NULL;
    tensor *copy = whole ? tensor_clone(c, whole, whole->dtype) : NULL;
    object_release(c, whole);
    object_release(c, plan);
    return scope_close_returning(c, opened, scope_adopt(c, copy));
}
