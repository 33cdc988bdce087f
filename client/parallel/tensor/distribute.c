/* Shards a module's parameters and buffers in place, as PyTorch's distribute_module does. */
#include "parallel/tensor/distribute.h"

#include <fnmatch.h>
#include <string.h>

#include "autograd/graph/node.h"
#include "hp/parallel.h"
#include "hp/registry.h"
#include "nn/module.h"
#include "tensor/compact.h"
#include "tensor/dtensor/redistribute.h"

void distribute_adopt(hp_ctx *c, tensor *value, const tensor *part) {
    storage *before = value->storage;
    compact_form form = before->compact;
    value->storage = object_retain(part->storage);
    value->storage->is_parameter = true;
    value->storage->is_uninitialized = before->is_uninitialized;
    object_release(c, before);
    value->layout = part->layout;
    value->mesh_version = c->comm->mesh_reconfigurations;
    value->offset = part->offset;
    memcpy(value->strides, part->strides, sizeof value->strides);
    object_release(c, value->grad);
    value->grad = NULL;
    if (value->node)
        value->node->output_specs[0].layout = part->layout;
    if (form.is_set)
        compact_plan(c, value, form.rounding);
}

bool distribute_check(hp_ctx *c, const tensor *value) {
    return !tensor_is_compact(value) || tensor_is_meta(value) ||
           CTX_FAIL(c, HP_ERROR_STATE,
                    "%s is a base weight, so it must be sharded before it is loaded",
                    value->parameter_path->text);
}

void distribute_in_place(hp_ctx *c, module_path *path, tensor *value, const hp_layout *layout) {
    if (!distribute_check(c, value))
        return;
    module_path *outer = c->mode.path;
    c->mode.path = path;
    tensor *moved =
        layout_fits(c, layout, value->dtype, &value->shape) ? redistribute(c, value, layout) : NULL;
    tensor *compact = moved ? tensor_clone(c, moved, moved->dtype) : NULL;
    object_release(c, moved);
    if (compact)
        distribute_adopt(c, value, compact);
    object_release(c, compact);
    c->mode.path = outer;
}

typedef struct distribution {
    const char *pattern;
    size_t skipped; /* the bytes of each path that the pattern does not see */
    const hp_layout *layout;
    const char *example; /* any existing path, for the error if none matches */
    bool has_matched;
} distribution;

/* Walks the modules, and not their lists of parameters, so that a tied parameter matches by any of
 * its paths. */
static void distribute_below(hp_ctx *c, const hp_module *m, distribution *how) {
    for (role kind = 0; kind < ROLE_COUNT; kind++) {
        for (const parameter *entry = m->own[kind].items;
             entry < m->own[kind].items + m->own[kind].count && ctx_ok(c); entry++) {
            how->example = entry->path->text + how->skipped;
            if (fnmatch(how->pattern, how->example, 0) != 0)
                continue;
            how->has_matched = true;
            if (entry->value->unshard_hook)
                ctx_set_error(c, HP_ERROR_STATE, "%s has its layout from a parallel plan",
                              entry->path->text);
            distribute_in_place(c, entry->path, entry->value, how->layout);
            hp_registry_publish(c, entry->value->parameter_path->text,
                                tensor_new_handle(c, entry->value));
        }
    }
    for (size_t i = 0; i < m->child_count; i++)
        distribute_below(c, m->children[i], how);
}

hp_status hp_module_distribute(hp_ctx *c, hp_module *m, const char *pattern,
                               const hp_layout *layout) {
    if (!ctx_require(c, m, "the module") || !ctx_require(c, pattern, "the pattern") ||
        !ctx_require(c, layout, "the layout"))
        return hp_check(c);
    if (layout->partials)
        return hp_fail(c, HP_ERROR_ARGUMENT, "a parameter or buffer cannot be partial");
    distribution how = {.pattern = pattern,
                        .skipped = module_prefix_length(m),
                        .layout = layout,
                        .example = "none"};
    scope opened = scope_open(c);
    distribute_below(c, m, &how);
    scope_close(c, opened);
    if (!how.has_matched)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "\"%s\" matches none of the parameters and buffers, such as %s", pattern,
                      how.example);
    return c->status;
}
