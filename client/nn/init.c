/* Runs the initializers of parameters and buffers. */
#include "nn/init.h"

#include <math.h>

#include "autograd/builtin/full.h"
#include "ops/random.h"

static bool check(hp_ctx *c, const char *path, role kind, const hp_init *init) {
    if (init->kind < HP_INIT_CONSTANT || init->kind > HP_INIT_UNIFORM)
        return REJECT(c, "%s: %lld is not an hp_init_kind", path, (long long)init->kind);
    if (!isfinite(init->center) || !isfinite(init->spread))
        return REJECT(c, "%s cannot start at %g with a spread of %g", path, init->center,
                      init->spread);
    if (init->dtype && !dtype_check(c, init->dtype))
        return false;
    return !init->dtype || kind == ROLE_BUFFER || dtype_is_differentiable((hp_dtype)init->dtype) ||
           REJECT(c, "%s must be floating or complex, not %s", path, dtype_name((int)init->dtype));
}

/* Runs the user's `compute`. Its draws depend on the parameter's key alone, so that it does not
 * matter when it runs. */
static hp_tensor run_computation(hp_ctx *c, hp_module *owner, const parameter *entry,
                                 hp_tensor start) {
    random_state outer = c->random;
    c->random.stream = entry->init.key;
    entry->path->draws = 0;
    hp_tensor computed = entry->init.compute(c, owner, start);
    c->random = outer;
    if (!computed)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the initializer returned NULL");
    return computed;
}

/* A new tensor of the entry's initial values. On meta this only checks the initializer. */
static tensor *make_values(hp_ctx *c, hp_module *owner, const parameter *entry, const spec *like,
                           const device *where) {
    const initializer *init = &entry->init;
    ctx_mode outer = c->mode;
    c->mode = (ctx_mode){.path = entry->path,
                         .implicit_replication = true,
                         .default_device = where,
                         .init = {.depth = outer.init.depth}};
    scope opened = scope_open(c);
    random_attributes draw = {.result = *like,
                              .key = init->key,
                              .normal = init->kind == HP_INIT_NORMAL,
                              .center = init->center,
                              .spread = init->spread};
    hp_tensor made = init->kind == HP_INIT_CONSTANT ? builtin_full(c, init->center, like)
                                                    : random_tensor(c, &draw);
    tensor *values = object_retain(tensor_of(c, made));
    if (values && init->compute && where != &meta_device)
        hp_tensor_copy(c, tensor_new_handle(c, values), run_computation(c, owner, entry, made));
    scope_close(c, opened);
    c->mode = outer;
    if (ctx_ok(c))
        return values;
    object_release(c, values);
    return NULL;
}

tensor *init_create(hp_ctx *c, hp_module *owner, parameter *entry, role kind, const shape *of,
                    const hp_init *init) {
    if (!check(c, entry->path->text, kind, init))
        return NULL;
    entry->init = (initializer){.kind = (hp_init_kind)init->kind,
                                .center = init->center,
                                .spread = init->spread,
                                .compute = init->compute,
                                .key = random_key_for_name(c, entry->path->text)};
    const device *where = kind == ROLE_PARAMETER ? c->mode.init.parameters : c->mode.init.buffers;
    spec like = {.dtype = init->dtype ? (hp_dtype)init->dtype : HP_FLOAT32, .shape = *of};
    tensor *value = make_values(c, owner, entry, &like, where ? where : tensor_default_device(c));
    if (!value)
        return NULL;
    value->requires_grad = kind == ROLE_PARAMETER;
    value->parameter_path = object_retain(entry->path);
    value->storage->is_parameter = true;
    return value;
}

void init_again(hp_ctx *c, hp_module *owner, const parameter *entry) {
    const tensor *target = entry->value;
    if (!ctx_ok(c) || !tensor_check_has_data(c, target))
        return;
    spec like = spec_of_tensor(target);
    tensor *values = make_values(c, owner, entry, &like, tensor_device(target));
    if (!values)
        return;
    tensor_copy(c, target, values);
    storage_note_change(target->storage);
    object_release(c, values);
}
