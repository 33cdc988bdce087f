/* Updates a module's buffer, such as batch norm's running mean: at once, or through a trainer's
 * hook. */
#include "ops/buffer_update.h"

#include "kernels/math/elementwise.h"
#include "tensor/dtensor/redistribute.h"

void buffer_update_now(hp_ctx *c, tensor *buffer, double keep, tensor *addend) {
    storage holder;
    tensor factor = tensor_over(&holder, &keep, HP_FLOAT64, &(shape){0});
    tensor_map(c, &moving_average_loops, HP_FLOAT64, buffer, (tensor *[]){buffer, &factor, addend},
               3);
    storage_note_change(buffer->storage);
}

static void discard_update(hp_ctx *c, buffer_update_hook *self, tensor *buffer, double keep,
                           tensor *addend) {
    (void)c;
    (void)self;
    (void)buffer;
    (void)keep;
    (void)addend;
}

buffer_update_hook *buffer_update_discarding_hook(void) {
    static buffer_update_hook discarding = {.defer = discard_update};
    return &discarding;
}

/* Whether both have data. It is false without an error if there are only shapes to work on. With
 * just one of the two on meta, values would be lost or made up. */
static bool check_devices(hp_ctx *c, const tensor *buffer, const tensor *addend) {
    if (tensor_is_meta(addend) && (tensor_is_meta(buffer) || c->mode.is_dry_run ||
                                   c->mode.default_device == &meta_device || ctx_is_recomputing(c)))
        return false;
    if (tensor_is_meta(buffer) && (c->mode.is_dry_run || !buffer->storage->is_parameter))
        return false;
    return tensor_check_has_data(c, buffer) && tensor_check_has_data(c, addend);
}

hp_status hp_buffer_update(hp_ctx *c, hp_tensor buffer, double keep, hp_tensor addend) {
    tensor *target = tensor_of(c, buffer);
    tensor *added = tensor_of(c, addend);
    if (!target || !added)
        return hp_check(c);
    if (target->requires_grad || !tensor_is_row_major(target) || target->dtype == HP_COMPLEX64 ||
        (target->layout && target->layout->partials) || target->is_stand_in ||
        !shape_covers(&target->shape, &added->shape)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot update %s with %s; a buffer is real, row-major, neither partial nor "
                      "gathered, and needs no gradient",
                      tensor_summary(target).text, tensor_summary(added).text);
        return c->status;
    }
    if (c->tensor->is_off_stage || target->is_on_other_stage ||
        storage_ignores_writes(c, target->storage) || !check_devices(c, target, added))
        return c->status;
    tensor *part = redistribute_like(c, added, target, "buffer_update");
    /* The addend is copied, as it may be a view of the buffer. */
    tensor *copy = part ? tensor_clone(c, part, HP_FLOAT64) : NULL;
    object_release(c, part);

    if (copy && c->mode.buffer_update_hook)
        c->mode.buffer_update_hook->defer(c, c->mode.buffer_update_hook, target, keep, copy);
    else if (copy)
        buffer_update_now(c, target, keep, copy);
    object_release(c, copy);
    return c->status;
}
