/* Places a module's parameters: builds them on a device, moves them, and gives those on meta memory
 * and values later, as Module.to, to_empty and reset_parameters do. */
#include "hp/meta.h"

#include "hp/device.h"
#include "nn/context.h"
#include "nn/init.h"
#include "tensor/compact.h"

hp_status hp_init_on_device_begin(hp_ctx *c, const char *device_given, bool include_buffers) {
    if (!c)
        return hp_check(c);
    init_scope *open = &c->mode.init;
    if (open->depth >= INIT_DEEPEST_NESTING) {
        open->depth++;
        ctx_set_error(c, HP_ERROR_STATE, "hp_init_on_device_begin nests up to %d deep",
                      INIT_DEEPEST_NESTING);
        return c->status;
    }
    c->nn->outer_scopes[open->depth] = *open;
    open->depth++;
    tensor_parse_device(c, device_given, &open->parameters);
    if (include_buffers)
        open->buffers = open->parameters;
    return c->status;
}

void hp_init_on_device_end(hp_ctx *c) {
    if (!c)
        return;
    init_scope *open = &c->mode.init;
    if (open->depth == 0)
        ctx_set_error(c, HP_ERROR_STATE, "hp_init_on_device_end has no hp_init_on_device_begin");
    else if (--open->depth < INIT_DEEPEST_NESTING)
        *open = c->nn->outer_scopes[open->depth];
}

static bool is_first_owner(const parameter *entry) {
    return entry->path == entry->value->parameter_path;
}

/* Visits a module's own parameters and buffers, and with `recurse` those below it. */
typedef struct entry_visitor {
    void (*visit)(hp_ctx *c, hp_module *owner, role kind, const parameter *entry,
                  const device *where);
    const device *where;
    bool recurse;
} entry_visitor;

static void visit_all(hp_ctx *c, hp_module *m, const entry_visitor *how) {
    for (role kind = 0; kind < ROLE_COUNT; kind++)
        for (size_t i = 0; i < m->own[kind].count; i++)
            how->visit(c, m, kind, &m->own[kind].items[i], how->where);
    for (size_t i = 0; how->recurse && i < m->child_count; i++)
        visit_all(c, m->children[i], how);
}

static void empty_entry(hp_ctx *c, hp_module *owner, role kind, const parameter *entry,
                        const device *where) {
    module_move_value(c, entry->value, where);
    if (kind == ROLE_BUFFER && where != &meta_device && entry->value->storage->is_uninitialized &&
        is_first_owner(entry))
        init_again(c, owner, entry);
}

hp_status hp_module_to_empty(hp_ctx *c, hp_module *m, const char *device_given, bool recurse) {
    entry_visitor how = {.visit = empty_entry, .recurse = recurse};
    if (ctx_require(c, m, "the module") && tensor_parse_device(c, device_given, &how.where))
        visit_all(c, m, &how);
    return hp_check(c);
}

static void check_movable(hp_ctx *c, hp_module *owner, role kind, const parameter *entry,
                          const device *where) {
    (void)owner;
    (void)kind;
    const tensor *value = entry->value;
    if (value->is_on_other_stage || tensor_device(value) == where)
        return;
    if (value->unshard_hook)
        ctx_set_error(c, HP_ERROR_STATE,
                      "%s cannot move to %s under its parallel plan; move it before the plan is "
                      "applied",
                      entry->path->text, where->name);
    tensor_check_has_data(c, value);
}

static void move_entry(hp_ctx *c, hp_module *owner, role kind, const parameter *entry,
                       const device *where) {
    (void)owner;
    (void)kind;
    if (where == &meta_device)
        module_move_value(c, entry->value, where);
    else
        module_carry_value(c, entry->value, where);
}

hp_status hp_module_to(hp_ctx *c, hp_module *m, const char *device_given) {
    const device *where;
    if (!ctx_require(c, m, "the module") || !tensor_parse_device(c, device_given, &where))
        return hp_check(c);
    visit_all(c, m, &(entry_visitor){.visit = check_movable, .where = where, .recurse = true});
    visit_all(c, m, &(entry_visitor){.visit = move_entry, .where = where, .recurse = true});
    return c->status;
}

static void init_entry(hp_ctx *c, hp_module *owner, role kind, const parameter *entry,
                       const device *where) {
    (void)kind;
    (void)where;
    if (is_first_owner(entry) && !entry->value->is_on_other_stage &&
        !tensor_is_compact(entry->value))
        init_again(c, owner, entry);
}

hp_status hp_module_init_parameters(hp_ctx *c, hp_module *m) {
    if (ctx_require(c, m, "the module"))
        visit_all(c, m, &(entry_visitor){.visit = init_entry, .recurse = true});
    return hp_check(c);
}
