/* The public calls that add, tie and look up parameters and buffers. */

#include <string.h>

#include "nn/context.h"
#include "nn/init.h"
#include "runtime/sized.h"
#include "tensor/unshard_hook.h"

static const char *const ROLE_NAMES[ROLE_COUNT] = {"parameter", "buffer"};

static tensor *share_tied(hp_ctx *c, const char *path, const shape *of, hp_tensor tied) {
    tensor *shared = tensor_of(c, tied);
    if (!shared)
        return NULL;
    if (!shape_equal(&shared->shape, of))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s is %s, and cannot be tied to %s", path,
                      shape_describe(of).text, tensor_summary(shared).text);
    if (!shared->parameter_path)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s can be tied only to another parameter or buffer",
                      path);
    return ctx_ok(c) ? object_retain(shared) : NULL;
}

static hp_status add(hp_ctx *c, hp_module *m, role kind, const char *name, const int64_t *sizes,
                     int64_t rank, const hp_init *given) {
    hp_init init;
    shape of;
    if (!ctx_require(c, m, "the module") || !SIZED_READ(c, &init, given, "hp_init") ||
        !module_check_name(c, m, name) || !shape_read(c, sizes, rank, 0, &of))
        return hp_check(c);
    parameter added = {.path = module_path_create(c, m->path, name)};
    if (!added.path)
        return c->status;
    added.value = init.tied ? share_tied(c, added.path->text, &of, init.tied)
                            : init_create(c, m, &added, kind, &of, &init);
    if (!added.value || !parameter_list_append(c, &m->own[kind], &added)) {
        object_release(c, added.value);
        object_release(c, added.path);
    }
    c->nn->parameters_added++;
    return c->status;
}

static hp_tensor parameter_handle(hp_ctx *c, tensor *value) {
    return value->unshard_hook
               ? scope_adopt(c, value->unshard_hook->unshard(c, value->unshard_hook))
               : tensor_new_handle(c, value);
}

static hp_tensor find(hp_ctx *c, hp_module *m, role kind, const char *path) {
    if (!ctx_require(c, m, "the module") || !ctx_require(c, path, "the path"))
        return POISON;
    const char *dot = strrchr(path, '.');
    const hp_module *owner = dot ? module_find(m, path, (size_t)(dot - path)) : m;
    const parameter *found = owner ? module_find_own(owner, kind, dot ? dot + 1 : path) : NULL;
    if (found)
        return parameter_handle(c, found->value);
    ctx_set_error(c, HP_ERROR_ARGUMENT, "there is no %s %s below \"%s\"", ROLE_NAMES[kind], path,
                  m->path->text);
    return POISON;
}

static int64_t count_all(hp_ctx *c, hp_module *m, role kind) {
    const parameter_list *all = module_list(c, m, kind);
    return all ? (int64_t)all->count : 0;
}

static hp_tensor find_at(hp_ctx *c, hp_module *m, role kind, int64_t index, const char **path) {
    const parameter_list *all = module_list(c, m, kind);
    if (path)
        *path = "";
    if (all && (size_t)index >= all->count)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "there is no %s number %lld among %zu",
                      ROLE_NAMES[kind], (long long)index, all->count);
    if (!all || !ctx_ok(c))
        return POISON;
    if (path)
        *path = all->items[index].path->text;
    return parameter_handle(c, all->items[index].value);
}

hp_status hp_module_add_parameter(hp_ctx *c, hp_module *m, const char *name, const int64_t *sizes,
                                  int64_t rank, const hp_init *init) {
    return add(c, m, ROLE_PARAMETER, name, sizes, rank, init);
}

hp_status hp_module_add_buffer(hp_ctx *c, hp_module *m, const char *name, const int64_t *sizes,
                               int64_t rank, const hp_init *init) {
    return add(c, m, ROLE_BUFFER, name, sizes, rank, init);
}

hp_tensor hp_parameter(hp_ctx *c, hp_module *m, const char *path) {
    return find(c, m, ROLE_PARAMETER, path);
}

hp_tensor hp_buffer(hp_ctx *c, hp_module *m, const char *path) {
    return find(c, m, ROLE_BUFFER, path);
}

int64_t hp_module_parameter_count(hp_ctx *c, hp_module *m) {
    return count_all(c, m, ROLE_PARAMETER);
}

int64_t hp_module_buffer_count(hp_ctx *c, hp_module *m) {
    return count_all(c, m, ROLE_BUFFER);
}

hp_tensor hp_module_parameter_at(hp_ctx *c, hp_module *m, int64_t index, const char **path) {
    return find_at(c, m, ROLE_PARAMETER, index, path);
}

hp_tensor hp_module_buffer_at(hp_ctx *c, hp_module *m, int64_t index, const char **path) {
    return find_at(c, m, ROLE_BUFFER, index, path);
}

hp_status hp_module_clear_grads(hp_ctx *c, hp_module *m) {
    const parameter_list *all = module_list(c, m, ROLE_PARAMETER);
    for (size_t i = 0; all && i < all->count; i++) {
        object_release(c, all->items[i].value->grad);
        all->items[i].value->grad = NULL;
    }
    return hp_check(c);
}
