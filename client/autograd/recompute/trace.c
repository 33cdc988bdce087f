/* Describes a step of a recomputed block by hashes, which are equal in a faithful recomputation. */
#include "autograd/recompute/trace.h"

#include <string.h>
#include <xxhash.h>

#include "autograd/recompute/region.h"

static uint64_t mix(uint64_t hash, const void *data, size_t bytes) {
    return XXH3_64bits_withSeed(data, bytes, hash);
}

trace_entry trace_named(hp_ctx *c, const char *name) {
    const char *path = c->mode.path->text;
    trace_entry described = {.name_hash = mix(mix(0, name, strlen(name)), path, strlen(path))};
    text_copy(described.name, sizeof described.name, name);
    return described;
}

/* An op's attributes have padding and cannot be hashed, but most show in the views that it gives.
 */
static uint64_t mix_shape(uint64_t hash, const tensor *t, bool is_tracked) {
    const int64_t facts[] = {t->dtype, t->layout ? (intptr_t)t->layout : t->offset, is_tracked};
    size_t bytes = (size_t)t->shape.rank * sizeof(int64_t);
    return mix(mix(mix(hash, facts, sizeof facts), t->shape.sizes, bytes), t->strides,
               t->layout ? 0 : bytes);
}

static bool is_made_inside(const hp_ctx *c, const region *within, const storage *contents) {
    bool by_forward =
        contents->serial >= within->first_serial && contents->serial < within->end_serial;
    return by_forward || (within->is_recomputing && !storage_predates_recomputation(c, contents));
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

uint64_t trace_fingerprint(hp_ctx *c, const region *within, const tensor *t) {
    return mix_source(c, within, mix_shape(0, t, false), t);
}

trace_entry trace_use(hp_ctx *c, const region *within, const char *name, tensor *const *inputs,
                      int input_count) {
    trace_entry described = trace_named(c, name);
    for (int i = 0; i < input_count; i++) {
        if (!inputs[i])
            continue;
        described.shapes_hash = mix_shape(described.shapes_hash, inputs[i],
                                          inputs[i]->requires_grad && c->mode.grad_enabled);
        described.sources_hash = mix_source(c, within, described.sources_hash, inputs[i]);
    }
    return described;
}

trace_entry trace_op(hp_ctx *c, const region *within, const op_call *call) {
    trace_entry described = trace_use(c, within, call->op->name, call->inputs, call->input_count);
    const tensor *first = call->outputs[0];
    described.result = (spec){.dtype = first->dtype, .shape = first->shape};
    described.origin = first->storage ? first->storage->origin : 0;
    for (int i = 0; i < call->output_count; i++)
        described.shapes_hash = mix_shape(described.shapes_hash, call->outputs[i], false);
    return described;
}

trace_entry trace_call(hp_ctx *c, const char *name) {
    trace_entry described = trace_named(c, name);
    described.name_hash = mix(described.name_hash, &c->mode.path, sizeof(module_path *));
    return described;
}
