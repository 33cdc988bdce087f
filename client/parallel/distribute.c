/* Shards a module's parameters and buffers in place. */
#include <fnmatch.h>
#include <string.h>

#include "autograd/node.h"
#include "hp/registry.h"
#include "nn/module.h"
#include "tensor/redistribute.h"

static void distribute(hp_ctx *c, tensor *value, const hp_layout *layout) {
    tensor *moved =
        layout_fits(c, layout, value->dtype, &value->shape) ? redistribute(c, value, layout) : NULL;
    tensor *compact = moved ? tensor_clone(c, moved, moved->dtype) : NULL;
    object_release(c, moved);
    if (!compact)
        return;
    compact->storage->is_parameter = true;
    compact->storage->is_blank = value->storage->is_blank;
    object_release(c, value->storage);
    value->storage = object_retain(compact->storage);
    value->layout = layout;
    memcpy(value->strides, compact->strides, sizeof value->strides);
    object_release(c, compact);
    object_release(c, value->grad);
    value->grad = NULL;
    if (value->node)
        value->node->output_specs[0].layout = layout;
}

typedef struct sharding {
    const char *pattern;
    size_t skipped; /* of each path */
    const hp_layout *layout;
    const char *example; /* a path that there is */
    bool has_matched;
} sharding;

/* It walks the modules, and not their lists of parameters, so that a tied one matches by any of its
 * paths. */
static void distribute_below(hp_ctx *c, const hp_module *m, sharding *how) {
    for (role kind = 0; kind < ROLE_COUNT; kind++) {
        for (const parameter *entry = m->own[kind].items;
             entry < m->own[kind].items + m->own[kind].count && ctx_ok(c); entry++) {
            how->example = entry->site->path + how->skipped;
            if (fnmatch(how->pattern, how->example, 0) != 0)
                continue;
            how->has_matched = true;
            site *outer = c->mode.site;
            c->mode.site = entry->site;
            distribute(c, entry->value, how->layout);
            c->mode.site = outer;
            hp_registry_publish(c, entry->value->parameter_site->path,
                                tensor_lend(c, entry->value));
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
    sharding how = {pattern, *m->site->path ? strlen(m->site->path) + strlen(".") : 0, layout,
                    "none"};
    scope opened = scope_open(c);
    distribute_below(c, m, &how);
    scope_close(c, opened);
    if (!how.has_matched)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "\"%s\" matches none of the parameters and buffers, such as %s", pattern,
                      how.example);
    return c->status;
}
