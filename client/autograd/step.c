/* Describes a step by hashes that come out the same in a faithful replay. */
#include <string.h>
#include <xxhash.h>

#include "autograd/region.h"

static uint64_t mix(uint64_t hash, const void *data, size_t bytes) {
    return XXH3_64bits_withSeed(data, bytes, hash);
}

step step_named(const hp_ctx *c, const char *name) {
    const char *path = c->mode.site->path;
    step described = {.identity = mix(mix(0, name, strlen(name)), path, strlen(path))};
    text_copy(described.name, sizeof described.name, name);
    return described;
}

/* An op's attributes have padding and cannot be hashed, but most show in the views that it gives.
 */
static uint64_t mix_form(uint64_t hash, const tensor *t, bool is_tracked) {
    const int64_t facts[] = {t->dtype, t->offset, is_tracked};
    size_t bytes = (size_t)t->shape.rank * sizeof(int64_t);
    return mix(mix(mix(hash, facts, sizeof facts), t->shape.sizes, bytes), t->strides, bytes);
}

static bool is_made_inside(const hp_ctx *c, const region *within, const storage *contents) {
    bool by_forward = contents->birth >= within->first_birth && contents->birth < within->end_birth;
    return by_forward || (within->is_replaying && !storage_predates_replay(c, contents));
}

static uint64_t mix_source(const hp_ctx *c, const region *within, uint64_t hash, const tensor *t) {
    if (t->is_number && !t->storage->is_meta)
        return mix(hash, tensor_data(t), tensor_bytes(t));
    const uint64_t facts[] = {is_made_inside(c, within, t->storage) ? 0 : t->storage->birth,
                              t->storage->version};
    return mix(hash, facts, sizeof facts);
}

step step_of_op(const hp_ctx *c, const region *within, const op_call *call) {
    step described = step_named(c, call->op->name);
    described.result = (spec){call->outputs[0]->dtype, call->outputs[0]->shape};
    for (int i = 0; i < call->input_count; i++) {
        const tensor *input = call->inputs[i];
        if (!input)
            continue;
        described.form =
            mix_form(described.form, input, input->requires_grad && c->mode.grad_enabled);
        described.sources = mix_source(c, within, described.sources, input);
    }
    for (int i = 0; i < call->output_count; i++)
        described.form = mix_form(described.form, call->outputs[i], false);
    return described;
}
