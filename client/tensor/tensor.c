/* Creates, aliases and describes tensors. */
#include "tensor/tensor.h"

#include <string.h>

#include "tensor/unshard_hook.h"

static void finalize(hp_ctx *c, void *self) {
    tensor *t = self;
    if (t->weak_reference)
        *t->weak_reference = NULL;
    object_release(c, t->storage);
    object_release(c, t->node);
    object_release(c, t->grad);
    object_release(c, t->parameter_path);
    object_release(c, t->attributes);
}

static tensor *create_without_storage(hp_ctx *c, hp_dtype dtype, const shape *of) {
    tensor *t = object_create(c, sizeof *t, finalize);
    if (!t)
        return NULL;
    t->dtype = dtype;
    t->shape = *of;
    t->mesh_version = c->comm->mesh_reconfigurations;
    return t;
}

bool tensor_check_part(hp_ctx *c, const tensor *t) {
    const hp_mesh *mesh = t->layout->mesh;
    for (int axis = 0; axis < mesh->axis_count; axis++)
        if ((t->layout->shards | t->layout->partials) >> axis & 1 &&
            mesh->moved_in[axis] > t->mesh_version)
            return CTX_FAIL(c, HP_ERROR_STATE,
                            "a DTensor was cut along %s before the job's workers changed, and only "
                            "the trainer's parameters move with them; make it anew in each step",
                            mesh->names[axis]);
    return true;
}

void tensor_make_row_major(tensor *t) {
    int64_t stride = 1;
    for (int dimension = t->shape.rank; dimension-- > 0;) {
        t->strides[dimension] = stride;
        stride *= max_i64(t->shape.sizes[dimension], 1);
    }
}

tensor *tensor_describe(hp_ctx *c, hp_dtype dtype, const shape *of) {
    int64_t count = shape_checked_count(of);
    int64_t bytes;
    if (count < 0 || __builtin_mul_overflow(count, (int64_t)dtype_size(dtype), &bytes)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s %s is too large to count its bytes",
                      dtype_name(dtype), shape_describe(of).text);
        return NULL;
    }
    tensor *t = create_without_storage(c, dtype, of);
    if (t)
        tensor_make_row_major(t);
    return t;
}

tensor tensor_local(const tensor *t) {
    tensor local = *t;
    if (t->layout)
        local.shape = layout_local_shape(t->layout, &t->shape);
    local.layout = NULL;
    return local;
}

int64_t tensor_local_count(const tensor *t) {
    tensor local = tensor_local(t);
    return tensor_count(&local);
}

bool tensor_allocate(hp_ctx *c, tensor *t, const device *where) {
    t->storage = storage_create(c, t->layout ? tensor_local_bytes(t) : tensor_bytes(t), where);
    return t->storage != NULL;
}

tensor *tensor_create_on(hp_ctx *c, hp_dtype dtype, const shape *of, const device *where) {
    return tensor_create_laid_out(c, dtype, of, NULL, where);
}

tensor *tensor_create_laid_out(hp_ctx *c, hp_dtype dtype, const shape *of, const hp_layout *layout,
                               const device *where) {
    shape local = layout ? layout_local_shape(layout, of) : *of;
    tensor *t = tensor_describe(c, dtype, &local);
    if (t) {
        t->shape = *of;
        t->layout = layout;
    }
    if (!t || tensor_allocate(c, t, where))
        return t;
    object_release(c, t);
    return NULL;
}

tensor *tensor_create_zeros(hp_ctx *c, hp_dtype dtype, const shape *of) {
    tensor *t = tensor_create(c, dtype, of);
    if (t)
        memset(tensor_host_data(c, t), 0, tensor_bytes(t));
    return t;
}

tensor *tensor_alias(hp_ctx *c, const tensor *t) {
    tensor *alias = create_without_storage(c, t->dtype, &t->shape);
    if (!alias)
        return NULL;
    alias->storage = object_retain(t->storage);
    alias->offset = t->offset;
    alias->layout = t->layout;
    alias->is_number = t->is_number;
    alias->is_stand_in = t->is_stand_in;

    memcpy(alias->strides, t->strides, sizeof alias->strides);
    return alias;
}

tensor *tensor_alias_in(hp_ctx *c, const tensor *t, storage *contents) {
    tensor *alias = contents ? tensor_alias(c, t) : NULL;
    object_release(c, alias ? alias->storage : contents);
    if (alias)
        alias->storage = contents;
    return alias;
}

void tensor_broadcast(tensor *t, const shape *to) {
    int added = to->rank - t->shape.rank;
    for (int dimension = to->rank; dimension-- > 0;) {
        bool is_kept =
            dimension >= added && t->shape.sizes[dimension - added] == to->sizes[dimension];
        t->strides[dimension] = is_kept ? t->strides[dimension - added] : 0;
    }
    t->shape = *to;
}

bool tensor_is_row_major(const tensor *t) {
    if (t->layout) {
        tensor local = tensor_local(t);
        return tensor_is_row_major(&local);
    }
    int64_t stride = 1;
    for (int dimension = t->shape.rank; dimension-- > 0;) {
        if (t->shape.sizes[dimension] != 1 && t->strides[dimension] != stride)
            return tensor_count(t) == 0;
        stride *= t->shape.sizes[dimension];
    }
    return true;
}

phrase tensor_summary(const tensor *t) {
    if (t->layout)
        return phrase_format("%s %s as %s", dtype_name(t->dtype), shape_describe(&t->shape).text,
                             layout_describe(t->layout, t->shape.rank).text);
    return phrase_format("%s %s", dtype_name(t->dtype), shape_describe(&t->shape).text);
}

bool tensor_parse_device(hp_ctx *c, const char *name, const device **out) {
    if (name || !c)
        return device_parse(c, name, out);
    *out = c->tensor->device;
    return ctx_ok(c);
}

bool tensor_refuse_devices(hp_ctx *c, const tensor *one, const tensor *other) {
    return REJECT(c, "devices differ: %s is on %s, and %s is on %s; move one with hp_to",
                  one->parameter_path ? one->parameter_path->text : tensor_summary(one).text,
                  tensor_device(one)->name,
                  other->parameter_path ? other->parameter_path->text : tensor_summary(other).text,
                  tensor_device(other)->name);
}

const device *tensor_follow(hp_ctx *c, const tensor *t) {
    const device *outer = c->mode.default_device;
    if (t && !t->is_number && !tensor_is_meta(t) && outer != &meta_device)
        c->mode.default_device = tensor_device(t);
    return outer;
}

bool tensor_check_has_data(hp_ctx *c, const tensor *t) {
    if (!tensor_is_meta(t))
        return true;
    if (t->is_on_other_stage)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "%s is held by other pipeline stages; hp_parallel_gather gives it to all",
                        t->parameter_path->text);
    if (t->parameter_path)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "%s is on the meta device, and has no data; call %s first",
                        t->parameter_path->text,
                        t->storage->compact.is_set ? "hp_model_load" : "hp_module_to_empty");
    return CTX_FAIL(c, HP_ERROR_STATE, "%s is on the meta device, and has no data",
                    tensor_summary(t).text);
}

tensor *tensor_unshard(hp_ctx *c, tensor *value) {
    tensor *unsharded = value->unshard_hook->unshard(c, value->unshard_hook);
    if (unsharded != value)
        return scope_resolve(c, scope_adopt(c, unsharded));
    object_release(c, unsharded);
    return value;
}
