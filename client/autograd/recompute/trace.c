/* Describes a step by hashes that come out the same in a faithful replay. */
#include <string.h>
#include <xxhash.h>

#include "autograd/recompute/region.h"

static uint64_t mix(uint64_t hash, const void *data, size_t bytes) {
    return XXH3_64bits_withSeed(data, bytes, hash);
}

step step_named(hp_ctx *c, const char *name) {
    const char *path = c->mode.path->text;
    step described = {.identity = mix(mix(0, name, strlen(name)), path, strlen(path))};
    text_copy(described.name, sizeof described.name, name);
    return described;
}

/* An op's attributes have padding and cannot be hashed, but most show in the views that it gives.
 */
static uint64_t mix_form(uint64_t hash, const tensor *t, bool is_tracked) {
    const int64_t facts[] = {t->dtype, t->layout ? (intptr_t)t->layout : t->offset, is_tracked};
    size_t bytes = (size_t)t->shape.rank * sizeof(int64_t);
    return mix(mix(mix(hash, facts, sizeof facts), t->shape.sizes, bytes), t->strides,
               t->layout ? 0 : bytes);
}

static bool is_made_inside(const hp_ctx *c, const region *within, const storage *contents) {
    bool by_forward =
        contents->serial >= within->first_serial && contents->serial < within->end_serial;
    return by_forward || (within->is_replaying && !storage_predates_recomputation(c, contents));
}

static uint64_t mix_source(hp_ctx *c, const region *within, uint64_t hash, const tensor *t) {
    if (t->is_number && !tensor_is_meta(t))
        return mix(hash, tensor_host_data(c, t), tensor_bytes(t));
    const storage *contents = t->storage;
    uint64_t outside = is_made_inside(c, within, contents) ? 0 : contents->serial;
    const uint64_t facts[] = {contents->origin != 0 ? contents->origin : outside,
                              contents->version};
    return mix(hash, facts, sizeof facts);
}

uint64_t step_fingerprint(hp_ctx *c, const region *within, const tensor *t) {
    return mix_source(c, within, mix_form(0, t, false), t);
}

step step_using(hp_ctx *c, const region *within, const char *name, tensor *const *inputs,
                int input_count) {
    step described = step_named(c, name);
    for (int i = 0; i < input_count; i++) {
        if (!inputs[i])
            continue;
        described.form =
            mix_form(described.form, inputs[i], inputs[i]->requires_grad && c->mode.grad_enabled);
        described.sources = mix_source(c, within, described.sources, inputs[i]);
    }
    return described;
}

step step_of_op(hp_ctx *c, const region *within, const op_call *call) {
    step described = step_using(c, within, call->op->name, call->inputs, call->input_count);
    const tensor *first = call->outputs[0];
    described.result = (spec){.dtype = first->dtype, .shape = first->shape};
    described.origin = first->storage ? first->storage->origin : 0;
    for (int i = 0; i < call->output_count; i++)
        described.form = mix_form(described.form, call->outputs[i], false);
    return described;
}

step step_at_site(hp_ctx *c, const char *name) {
    step described = step_named(c, name);
    described.identity = mix(described.identity, &c->mode.path, sizeof(module_path *));
    return described;
}
