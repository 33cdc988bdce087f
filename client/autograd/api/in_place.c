/* The public calls that change a tensor in place. Autograd does not record them, but a recomputed
 * block has to trace them. */
#include "autograd/recompute/region.h"
#include "tensor/dtensor/redistribute.h"

static bool repeats_elements(const tensor *whole) {
    tensor local = tensor_local(whole);
    const tensor *t = &local;
    for (int dimension = 0; dimension < t->shape.rank; dimension++)
        if (t->strides[dimension] == 0 && t->shape.sizes[dimension] > 1)
            return true;
    return false;
}

/* Whether to write to `t`. It is false without an error if the write is to be left out, and with
 * one for a parameter on meta, which would lose the values silently. */
static bool check_writable(hp_ctx *c, const tensor *t) {
    if (repeats_elements(t))
        return REJECT(c, "cannot write to an expanded tensor, whose elements share memory");
    if (t->is_stand_in && t->storage->is_parameter)
        return REJECT(c, "cannot write to a parameter while its model runs in shards or stages");
    if (t->is_stand_in)
        return REJECT(c, "cannot write to a view for which its DTensor had to be gathered, as that "
                         "would not change; write to all of the DTensor, or to its local part");
    if (t->is_on_other_stage || storage_ignores_writes(c, t->storage))
        return false;
    return !t->storage->is_parameter || !tensor_is_meta(t) ||
           CTX_FAIL(c, HP_ERROR_STATE,
                    "cannot write to a parameter or buffer on the meta device; give it an hp_init "
                    "with `compute`, or call hp_module_to_empty first");
}

/* Each worker writes its part of what `source` broadcasts to. A mirror that the target has
 * afterwards is of the new values. */
static void copy(hp_ctx *c, const tensor *target, const tensor *source) {
    bool is_plain = !target->layout && !source->layout;
    tensor *part = is_plain ? NULL : redistribute_like(c, source, target, "copy");
    if (is_plain || part)
        tensor_copy_mirrored(c, target, is_plain ? source : part);
    object_release(c, part);
    if (!ctx_ok(c))
        return;
    storage *mirror = storage_mirror(target->storage);
    storage_note_change(target->storage);
    storage_set_mirror(c, target->storage, mirror);
}

hp_status hp_tensor_copy(hp_ctx *c, hp_tensor to, hp_tensor from) {
    const tensor *target = tensor_of(c, to);
    tensor *source = tensor_of(c, from);
    if (!target || !source || !check_writable(c, target))
        return hp_check(c);
    if (!shape_covers(&target->shape, &source->shape)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT, "cannot copy %s into %s",
                      shape_describe(&source->shape).text, shape_describe(&target->shape).text);
        return c->status;
    }
    if (!region_note_write(c, target, source))
        return c->status;
    c->tensor->data_reads++;
    bool may_overlap = source->storage == target->storage || source->storage->is_foreign ||
                       target->storage->is_foreign;
    source = may_overlap ? tensor_clone(c, source, source->dtype) : object_retain(source);
    if (!source)
        return c->status;
    copy(c, target, source);
    object_release(c, source);
    return c->status;
}

hp_status hp_tensor_write(hp_ctx *c, hp_tensor t, const void *data, hp_dtype dtype, int64_t count) {
    const tensor *found = tensor_check_transfer(c, t, data, dtype, count);
    if (!found || !check_writable(c, found) || !region_note_write(c, found, NULL))
        return hp_check(c);
    storage holder;
    tensor buffer = tensor_over(&holder, data, dtype, &found->shape);
    copy(c, found, &buffer);
    return c->status;
}

hp_status hp_tensor_mark_changed(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    if (found && !storage_ignores_writes(c, found->storage) && region_note_write(c, found, NULL))
        storage_note_change(found->storage);
    return hp_check(c);
}
