/* The tree of modules: creates them, finds them by path or pattern, and lists their parameters. */
#include "nn/module.h"

#include <fnmatch.h>
#include <string.h>

#include "nn/context.h"
#include "runtime/sized.h"
#include "tensor/compact.h"
#include "tensor/transfer.h"

enum { LONGEST_PATH = 240 }; /* leaves room for a prefix in the registry */

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_module *self = object_pointer;
    if (self->settings_destroy)
        self->settings_destroy(self->settings);
    for (size_t i = 0; i < self->child_count; i++)
        object_release(c, self->children[i]);
    for (role kind = 0; kind < ROLE_COUNT; kind++) {
        for (size_t i = 0; i < self->own[kind].count; i++) {
            object_release(c, self->own[kind].items[i].path);
            object_release(c, self->own[kind].items[i].value);
        }
        memory_free(c, self->own[kind].items);
        memory_free(c, self->all[kind].items);
    }
    for (size_t kind = 0; kind < COUNT_OF(self->hooks); kind++)
        object_release(c, self->hooks[kind]);
    for (block_kind kind = 0; kind < BLOCK_KINDS; kind++) {
        if (self->blocks[kind])
            self->blocks[kind]->is_removed = true;
        object_release(c, self->blocks[kind]);
    }
    object_release(c, self->wrapper);
    object_release(c, self->base_loader);
    object_release(c, self->parallel);
    object_release(c, self->parallel_style);
    memory_free(c, self->children);
    memory_free(c, self->settings);
    object_release(c, self->path);
}

static bool is_named(const module_path *place, const char *name, size_t length) {
    const char *dot = strrchr(place->text, '.');
    const char *own = dot ? dot + 1 : place->text;
    return strncmp(own, name, length) == 0 && own[length] == '\0';
}

static hp_module *find_child(const hp_module *m, const char *name, size_t length) {
    for (size_t i = 0; i < m->child_count; i++)
        if (is_named(m->children[i]->path, name, length))
            return m->children[i];
    return NULL;
}

hp_module *module_find(hp_module *m, const char *path, size_t length) {
    for (size_t at = 0; m && at < length;) {
        size_t name_length = strcspn(path + at, ".");
        m = find_child(m, path + at, name_length);
        at += name_length + 1;
    }
    return m;
}

const parameter *module_find_own(const hp_module *m, role kind, const char *name) {
    for (size_t i = 0; i < m->own[kind].count; i++)
        if (is_named(m->own[kind].items[i].path, name, strlen(name)))
            return &m->own[kind].items[i];
    return NULL;
}

bool module_check_name(hp_ctx *c, const hp_module *m, const char *name) {
    if (!text_is_name(name) || strchr(name, '.'))
        return REJECT(c, "\"%s\" cannot be a name: it must be printable UTF-8 without a dot",
                      name ? name : "");
    if (!m)
        return ctx_ok(c);
    if (strlen(m->path->text) + strlen(".") + strlen(name) > LONGEST_PATH)
        return REJECT(c, "the path %s.%s is longer than %d bytes", m->path->text, name,
                      LONGEST_PATH);
    if (find_child(m, name, strlen(name)) || module_find_own(m, ROLE_PARAMETER, name) ||
        module_find_own(m, ROLE_BUFFER, name))
        return REJECT(c, "module \"%s\" already has something named %s", m->path->text, name);
    return ctx_ok(c);
}

static bool check_creation(hp_ctx *c, const hp_module *parent, const char *name, hp_forward forward,
                           const hp_module_options *options, hp_module **out) {
    if (!parent && !out)
        return REJECT(c, "a root module needs somewhere to be returned");
    if (forward && options->forward_many)
        return REJECT(c, "a module has one forward function, not two");
    if (options->settings_size > 0 && !options->settings)
        return REJECT(c, "a module's settings are NULL");
    return (!parent && !name) || module_check_name(c, parent, name);
}

/* Takes over the settings only if it succeeds. */
static hp_module *make_module(hp_ctx *c, hp_module *parent, const char *name,
                              const hp_module_options *options) {
    if (parent) {
        hp_module **children = memory_make_room(c, parent->children, parent->child_count,
                                                &parent->child_capacity, sizeof(hp_module *));
        if (!children)
            return NULL;
        parent->children = children;
    }
    hp_module *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return NULL;
    self->path = module_path_create(c, parent ? parent->path : NULL, name);
    self->settings = options->settings_size > 0 ? memory_allocate(c, options->settings_size) : NULL;
    if (!ctx_ok(c)) {
        object_release(c, self);
        return NULL;
    }
    if (self->settings)
        memcpy(self->settings, options->settings, options->settings_size);
    if (parent)
        parent->children[parent->child_count++] = self;
    else if (!object_own(c, self))
        return NULL;
    self->settings_destroy = options->settings_destroy;
    self->forward_many = options->forward_many;
    self->is_training = !parent || parent->is_training;
    return self;
}

hp_status hp_module_create(hp_ctx *c, hp_module *parent, const char *name, hp_forward forward,
                           const hp_module_options *given, hp_module **out) {
    hp_module_options options;
    hp_module *self = NULL;
    if (SIZED_READ(c, &options, given, "hp_module_options") &&
        check_creation(c, parent, name, forward, &options, out))
        self = make_module(c, parent, name, &options);
    if (self)
        self->forward = forward;
    else if (options.settings_destroy)
        options.settings_destroy((void *)options.settings);
    if (out)
        *out = self;
    return hp_check(c);
}

void hp_module_destroy(hp_ctx *c, hp_module *root) {
    object_disown(c, root);
}

void *hp_module_settings(const hp_module *m) {
    return m ? m->settings : NULL;
}

const char *hp_module_path(const hp_module *m) {
    return m ? m->path->text : "";
}

hp_module *hp_module_child(hp_ctx *c, hp_module *m, const char *path) {
    if (!ctx_require(c, m, "the module"))
        return NULL;
    hp_module *found = path ? module_find(m, path, strlen(path)) : m;
    if (!found)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "there is no module %s below \"%s\"", path,
                      m->path->text);
    return found;
}

void module_set_wrapper(hp_ctx *c, hp_module *m, wrapper *replacement) {
    wrapper *replaced = m->wrapper;
    m->wrapper = object_retain(replacement);
    object_release(c, replaced);
}

void hp_module_set_training(hp_module *m, bool training) {
    if (!m)
        return;
    m->is_training = training;
    for (size_t i = 0; i < m->child_count; i++)
        hp_module_set_training(m->children[i], training);
}

bool hp_module_is_training(const hp_module *m) {
    return m && m->is_training;
}

hp_status hp_module_set_precision(hp_ctx *c, hp_module *m, hp_dtype dtype) {
    if (dtype != HP_NO_DTYPE && dtype != HP_FLOAT32 && dtype != HP_BFLOAT16)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a module's precision can be float32 or bfloat16, not %s", dtype_name(dtype));
    if (ctx_require(c, m, "the module"))
        m->precision = dtype;
    return hp_check(c);
}

hp_status hp_module_add_hook(hp_ctx *c, hp_module *m, hp_hook_kind kind, const hp_callback *hook,
                             int64_t *id) {
    if ((size_t)kind >= COUNT_OF(m->hooks))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%d is not an hp_hook_kind", kind);
    return hooks_add(c, ctx_require(c, m, "the module") ? &m->hooks[kind] : NULL, hook, id);
}

hp_status hp_module_remove_hook(hp_ctx *c, hp_module *m, int64_t id) {
    if (!ctx_require(c, m, "the module"))
        return hp_check(c);
    for (size_t kind = 0; kind < COUNT_OF(m->hooks); kind++)
        if (hooks_remove(c, &m->hooks[kind], id))
            return HP_OK;
    ctx_set_error(c, HP_ERROR_ARGUMENT, "the module has no hook number %lld", (long long)id);
    return c->status;
}

bool parameter_list_append(hp_ctx *c, parameter_list *list, const parameter *entry) {
    parameter *items =
        memory_make_room(c, list->items, list->count, &list->capacity, sizeof *items);
    if (!items)
        return false;
    list->items = items;
    items[list->count++] = *entry;
    return true;
}

static bool is_listed(const parameter_list *list, const tensor *value) {
    for (size_t i = 0; value->base.references > 1 && i < list->count; i++)
        if (list->items[i].value == value)
            return true;
    return false;
}

static void collect(hp_ctx *c, const hp_module *m, role kind, parameter_list *list) {
    const parameter_list *own = &m->own[kind];
    for (size_t i = 0; i < own->count; i++)
        if (!is_listed(list, own->items[i].value))
            parameter_list_append(c, list, &own->items[i]);
    for (size_t i = 0; i < m->child_count; i++)
        collect(c, m->children[i], kind, list);
}

const parameter_list *module_list(hp_ctx *c, hp_module *m, role kind) {
    if (!ctx_require(c, m, "the module"))
        return NULL;
    if (m->all_as_of[kind] != c->nn->parameters_added) {
        m->all[kind].count = 0;
        collect(c, m, kind, &m->all[kind]);
        if (!ctx_ok(c))
            return NULL;
        m->all_as_of[kind] = c->nn->parameters_added;
    }
    return &m->all[kind];
}

void module_carry_value(hp_ctx *c, tensor *value, const device *where) {
    if (!ctx_ok(c) || tensor_device(value) == where || value->is_on_other_stage)
        return;
    storage *moved = storage_copy_to(c, value->storage, where);
    if (!moved)
        return;
    tensor *grad = value->grad ? tensor_to(c, value->grad, where) : NULL;
    if (!ctx_ok(c)) {
        object_release(c, moved);
        return;
    }
    moved->is_parameter = true;
    moved->is_uninitialized = value->storage->is_uninitialized;
    object_release(c, value->storage);
    value->storage = moved;
    object_release(c, value->grad);
    value->grad = grad;
}

/* A base weight gets its values from its file alone, so it keeps any that it has. */
static void move_compact_value(hp_ctx *c, tensor *value, const device *where) {
    if (where == &meta_device)
        compact_plan(c, value, value->storage->compact.rounding);
    else if (tensor_is_meta(value))
        value->storage->compact.destination = where;
    else
        module_carry_value(c, value, where);
}

void module_move_value(hp_ctx *c, tensor *value, const device *where) {
    if (tensor_is_compact(value)) {
        if (ctx_ok(c))
            move_compact_value(c, value, where);
        return;
    }
    storage *fresh = ctx_ok(c) && tensor_device(value) != where && !value->is_on_other_stage
                         ? storage_create(c, value->storage->bytes, where)
                         : NULL;
    if (!fresh)
        return;
    fresh->is_parameter = true;
    fresh->is_uninitialized = true;
    object_release(c, value->storage);
    value->storage = fresh;
    object_release(c, value->grad);
    value->grad = NULL;
}

static void add_match(hp_ctx *c, module_matches *found, hp_module *m) {
    hp_module **modules =
        memory_make_room(c, found->modules, found->count, &found->capacity, sizeof(hp_module *));
    if (!modules)
        return;
    found->modules = modules;
    modules[found->count++] = m;
}

static void find_matches(hp_ctx *c, module_matches *found, const hp_module *m, const char *pattern,
                         size_t skipped) {
    for (size_t i = 0; i < m->child_count; i++) {
        hp_module *child = m->children[i];
        if (fnmatch(pattern, child->path->text + skipped, 0) == 0)
            add_match(c, found, child);
        else
            find_matches(c, found, child, pattern, skipped);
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
        find_matches(c, &found, m, pattern, skipped);
    else
        add_match(c, &found, m);
    if (pattern && found.count == 0)
        reject_pattern(c, m, pattern, skipped);
    if (!ctx_ok(c))
        found.count = 0;
    return found;
}
