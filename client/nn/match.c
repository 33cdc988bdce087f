/* Finds modules by a pattern for their paths. */
#include <fnmatch.h>
#include <string.h>

#include "nn/module.h"

static void add(hp_ctx *c, module_matches *found, hp_module *m) {
    hp_module **modules =
        memory_make_room(c, found->modules, found->count, &found->capacity, sizeof(hp_module *));
    if (!modules)
        return;
    found->modules = modules;
    modules[found->count++] = m;
}

static void search(hp_ctx *c, module_matches *found, const hp_module *m, const char *pattern,
                   size_t skipped) {
    for (size_t i = 0; i < m->child_count; i++) {
        hp_module *child = m->children[i];
        if (fnmatch(pattern, child->path->text + skipped, 0) == 0)
            add(c, found, child);
        else
            search(c, found, child, pattern, skipped);
    }
}

static void reject_pattern(hp_ctx *c, const hp_module *m, const char *pattern, size_t skipped) {
    const hp_module *example = m;
    while (example->child_count > 0)
        example = example->children[example->child_count / 2];
    if (example == m)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "\"%s\" matches nothing, as \"%s\" has no modules below it", pattern,
                      m->path->text);
    else
        ctx_set_error(c, HP_ERROR_ARGUMENT, "\"%s\" matches none of the modules, such as %s",
                      pattern, example->path->text + skipped);
}

module_matches module_match(hp_ctx *c, hp_module *m, const char *pattern) {
    module_matches found = {0};
    if (!ctx_require(c, m, "the module"))
        return found;
    size_t skipped = module_prefix_length(m);
    if (pattern)
        search(c, &found, m, pattern, skipped);
    else
        add(c, &found, m);
    if (pattern && found.count == 0)
        reject_pattern(c, m, pattern, skipped);
    if (!ctx_ok(c))
        found.count = 0;
    return found;
}
