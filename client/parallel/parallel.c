/* Checks a plan and applies it. */
#include "parallel/parallel.h"

#include <inttypes.h>
#include <string.h>

#include "comm/job/job.h"
#include "parallel/pass.h"
#include "parallel/tensor/styles.h"
#include "parallel/zero/zero.h"
#include "runtime/scoped_text.h"
#include "runtime/sized.h"

enum { HIGHEST_ZERO = 3 };

static void finalize(hp_ctx *c, void *object_pointer) {
    parallel_plan *self = object_pointer;
    for (int64_t i = 0; i < self->count; i++) {
        plan_parameter *held = self->holdings[i];
        if (held->value->unshard_hook == &held->base)
            held->value->unshard_hook = NULL;
        object_release(c, held->value);
        held->plan = NULL;
        object_release(c, held);
    }
    memory_free(c, self->holdings);
    object_release(c, self->pipeline);
    object_release(c, self->shards);
}

static void add_holdings(hp_ctx *c, parallel_plan *self, hp_module *model) {
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    self->holdings = all ? memory_array(c, all->count, sizeof(plan_parameter *)) : NULL;
    for (size_t i = 0; self->holdings && i < all->count; i++) {
        plan_parameter *added = object_create(c, sizeof *added, NULL);
        if (!added)
            return;
        *added = (plan_parameter){.base = added->base,
                                  .plan = self,
                                  .number = (int64_t)i,
                                  .value = object_retain(all->items[i].value),
                                  .stages = 1};
        self->holdings[self->count++] = added;
        if (added->value->unshard_hook)
            ctx_set_error(c, HP_ERROR_STATE,
                          "%s belongs to a model with a parallel plan; give that whole model",
                          plan_parameter_path(added));
    }
}

static bool read_axes(hp_ctx *c, parallel_plan *self, int64_t zero) {
    const hp_mesh *mesh = self->mesh;
    axis_set shard = 0;
    bool has_shard = false;
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        const char *name = mesh->names[axis];
        axis_set own = mesh_count(mesh, 1U << axis) > 1 ? 1U << axis : 0;
        if (strcmp(name, "pp") == 0) {
            self->pipeline_axes = own;
        } else if (strcmp(name, "tp") == 0) {
            self->tensor_axes = own;
        } else if (strcmp(name, "dp") == 0) {
            self->data_axes |= own;
        } else if (strcmp(name, "shard") == 0) {
            self->data_axes |= own;
            shard = own;
            has_shard = true;
        } else {
            return REJECT(c, "a plan's mesh has the axes pp, dp, shard and tp, but not %s", name);
        }
    }
    if (zero > 0)
        self->sharding_axes = has_shard ? shard : self->data_axes;
    self->zero = self->sharding_axes ? (int)zero : 0;
    return true;
}

/* NULL after an error. */
static parallel_plan *create(hp_ctx *c, hp_module *model, hp_mesh *mesh, int64_t zero) {
    parallel_plan *self = mesh && ctx_ok(c) ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->mesh = mesh;
    self->mesh_version = mesh->whole->version;
    if (read_axes(c, self, zero))
        add_holdings(c, self, model);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

static bool check_plain(hp_ctx *c, hp_module *model, role kind) {
    const parameter_list *all = module_list(c, model, kind);
    for (size_t i = 0; all && i < all->count; i++)
        if (all->items[i].value->layout)
            return REJECT(c,
                          "%s is a DTensor, but a trainer or a plan takes only parameters that "
                          "are sharded along tp; give hp_parallel_apply a mesh with that axis",
                          all->items[i].path->text);
    return ctx_ok(c);
}

bool parallel_check_current(hp_ctx *c, const parallel_plan *self, hp_module *model) {
    if (!model->parallel)
        return check_plain(c, model, ROLE_PARAMETER) && check_plain(c, model, ROLE_BUFFER);
    if (model->parallel != self || !self->is_applied)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "hp_parallel_apply has to succeed before a model's trainer is made");
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    return all &&
           ((int64_t)all->count == self->count ||
            CTX_FAIL(c, HP_ERROR_STATE, "the model has gained parameters since hp_parallel_apply"));
}

bool parallel_check_real(hp_ctx *c, const parallel_plan *self) {
    if (parallel_replica_axes(self) && self->mesh_version != self->mesh->whole->version)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "the job's workers have changed, and only the trainer's model has moved "
                        "with them; another must not be sharded or in stages");
    return !self->mesh->whole->is_imagined ||
           CTX_FAIL(c, HP_ERROR_STATE, "a model on an imagined mesh can only be planned for");
}

static parallel_plan *create_usual(hp_ctx *c, hp_module *model) {
    if (!c->comm->job)
        return create(c, model, hp_mesh_imagine(c, "dp=1", 0), 0);
    return create(c, model, mesh_of_active_set(c), 0);
}

parallel_plan *parallel_of(hp_ctx *c, hp_module *model) {
    if (!ctx_require(c, model, "the model"))
        return NULL;
    parallel_plan *self = model->parallel ? object_retain(model->parallel) : create_usual(c, model);
    if (self && parallel_check_current(c, self, model))
        return self;
    object_release(c, self);
    return NULL;
}

pipeline_schedule_spec parallel_schedule_spec(const parallel_plan *self) {
    const pipeline *stages = self->pipeline;
    return stages
               ? (pipeline_schedule_spec){.schedule = stages->schedule,
                                          .workers = stages->workers,
                                          .stages = stages->stages}
               : (pipeline_schedule_spec){.schedule = HP_PIPELINE_1F1B, .workers = 1, .stages = 1};
}

plan_parameter *parallel_find(const parallel_plan *self, const tensor *value, int64_t from) {
    while (self->holdings[from % self->count]->value != value)
        from++;
    return self->holdings[from % self->count];
}

hp_mesh *parallel_select(hp_ctx *c, const parallel_plan *self, axis_set first, axis_set second) {
    phrase axes =
        phrase_format("%s%s%s", mesh_describe_axes(self->mesh, first).text,
                      first && second ? "," : "", mesh_describe_axes(self->mesh, second).text);
    return hp_mesh_select(c, self->mesh, axes.text);
}

static bool check_plan(hp_ctx *c, hp_module *model, const hp_parallel_plan *plan) {
    if (!ctx_require(c, model, "the model") || !ctx_require(c, plan->mesh, "the plan's mesh"))
        return false;
    if (model->parallel)
        return CTX_FAIL(c, HP_ERROR_STATE, "the model has a parallel plan already");
    if (plan->zero < 0 || plan->zero > HIGHEST_ZERO)
        return REJECT(c, "the level of ZeRO is 0 to %d, not %" PRId64, HIGHEST_ZERO, plan->zero);
    const hp_mesh *whole = plan->mesh->whole;
    int32_t places = mesh_count(plan->mesh, mesh_all_axes(plan->mesh));
    int32_t workers = mesh_count(whole, mesh_all_axes(whole));
    return places == workers || REJECT(c, "mesh %s has %d places, but a plan needs all %d workers",
                                       plan->mesh->name.text, places, workers);
}

static void note_blocks(hp_ctx *c, const parallel_plan *self, const module_matches *blocks) {
    int64_t last = 0;
    for (size_t i = 0; i < blocks->count; i++) {
        const parameter_list *inside = module_list(c, blocks->modules[i], ROLE_PARAMETER);
        for (size_t k = 0; inside && k < inside->count; k++) {
            plan_parameter *held = parallel_find(self, inside->items[k].value, last);
            last = held->number;
            if (!held->block)
                held->block = blocks->modules[i];
        }
    }
}

/* The stages come first, as they are measured on the whole model, which is the same on all workers.
 */
static void apply(hp_ctx *c, parallel_plan *self, hp_module *model, const hp_parallel_plan *plan) {
    module_matches blocks =
        plan->blocks ? module_match(c, model, plan->blocks) : (module_matches){0};
    note_blocks(c, self, &blocks);
    if (ctx_ok(c) && self->pipeline_axes)
        self->pipeline = pipeline_create(c, self, &blocks, plan);
    memory_free(c, blocks.modules);
    if (self->tensor_axes)
        split_apply(c, self, model);
    else
        check_plain(c, model, ROLE_PARAMETER);
    if (check_plain(c, model, ROLE_BUFFER) && self->sharding_axes)
        self->shards = shards_create(c, self);
    self->is_applied = ctx_ok(c);
    if (!self->is_applied)
        return;
    pass_escort(self, model);
    axis_set spread = self->pipeline_axes | self->tensor_axes | self->data_axes;
    if (plan->zero > 0 && !self->sharding_axes && spread &&
        mesh_own_member(self->mesh, spread) == 0)
        ctx_warn(c, "ZeRO %" PRId64 " does nothing, as the mesh %s has no workers to shard over",
                 plan->zero, parallel_describe(self).text);
}

hp_status hp_parallel_apply(hp_ctx *c, hp_module *model, const hp_parallel_plan *given) {
    hp_parallel_plan plan;
    if (!SIZED_READ(c, &plan, given, "hp_parallel_plan") || !check_plan(c, model, &plan))
        return hp_check(c);
    model->parallel = create(c, model, plan.mesh, plan.zero);
    if (model->parallel)
        apply(c, model->parallel, model, &plan);
    return c->status;
}

phrase parallel_describe(const parallel_plan *self) {
    phrase text = {""};
    for (int axis = 0; axis < self->mesh->axis_count; axis++)
        text_append(text.text, sizeof text.text, "%s%s=%d", axis > 0 ? "," : "",
                    self->mesh->names[axis], self->mesh->sizes[axis]);
    if (self->zero > 0)
        text_append(text.text, sizeof text.text, ", ZeRO %d over %s", self->zero,
                    mesh_describe_axes(self->mesh, self->sharding_axes).text);
    if (self->pipeline)
        text_append(text.text, sizeof text.text, ", %s", pipeline_describe(self->pipeline).text);
    return text;
}

const char *hp_parallel_describe(hp_ctx *c, hp_module *model) {
    parallel_plan *self = parallel_of(c, model);
    const char *text = self ? scoped_text_copy(c, parallel_describe(self).text) : "";
    object_release(c, self);
    return text;
}
