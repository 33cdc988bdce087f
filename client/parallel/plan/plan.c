/* Creates the record of a parallel plan from a mesh and a model, and checks that it still holds. */
#include "parallel/plan/plan.h"

#include "comm/job/job.h"
#include "comm/job/mesh_reconfigure.h"
#include "common/layout/axis_role.h"

static void finalize(hp_ctx *c, void *object_pointer) {
    parallel_plan *self = object_pointer;
    for (int64_t i = 0; i < self->parameter_count; i++) {
        plan_parameter *param = self->parameters[i];
        if (param->value->unshard_hook == &param->base)
            param->value->unshard_hook = NULL;
        object_release(c, param->value);
        param->plan = NULL;
        object_release(c, param);
    }
    memory_free(c, self->parameters);
    object_release(c, self->pipeline);
    object_release(c, self->zero);
}

static void add_parameters(hp_ctx *c, parallel_plan *self, hp_module *model) {
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    self->parameters = all ? memory_array(c, all->count, sizeof(plan_parameter *)) : NULL;
    for (size_t i = 0; self->parameters && i < all->count; i++) {
        plan_parameter *added = object_create(c, sizeof *added, NULL);
        if (!added)
            return;
        added->plan = self;
        added->index = (int64_t)i;
        added->value = object_retain(all->items[i].value);
        added->stages = 1;
        self->parameters[self->parameter_count++] = added;
        if (added->value->unshard_hook)
            ctx_set_error(c, HP_ERROR_STATE,
                          "%s belongs to a model with a parallel plan; give that whole model",
                          plan_parameter_path(added));
    }
}

static axis_set without_single_axes(const hp_mesh *mesh, axis_set axes) {
    for (int axis = 0; axis < mesh->axis_count; axis++)
        if (mesh->sizes[axis] == 1)
            axes &= ~(1U << axis);
    return axes;
}

/* ZeRO shards over the shard axis if there is one, even of size 1, and otherwise over dp. */
static bool read_axes(hp_ctx *c, parallel_plan *self, int64_t zero_stage) {
    const hp_mesh *mesh = self->mesh;
    axis_set with_role[AXIS_ROLES] = {0};
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        axis_role found = axis_role_of(mesh->names[axis]);
        if (found == AXIS_NO_ROLE)
            return REJECT(c, "a plan's mesh has the axes " AXIS_ROLE_NAMES ", but not %s",
                          mesh->names[axis]);
        with_role[found] = 1U << axis;
    }
    self->pipeline_axes = without_single_axes(mesh, with_role[AXIS_PIPELINE]);
    self->tensor_axes = without_single_axes(mesh, with_role[AXIS_TENSOR]);
    self->data_axes = without_single_axes(mesh, with_role[AXIS_DATA] | with_role[AXIS_SHARD]);
    axis_set sharding = with_role[AXIS_SHARD] ? with_role[AXIS_SHARD] : with_role[AXIS_DATA];
    self->sharding_axes = zero_stage > 0 ? without_single_axes(mesh, sharding) : 0;
    self->zero_stage = self->sharding_axes ? (int)zero_stage : 0;
    return true;
}

parallel_plan *parallel_create(hp_ctx *c, hp_module *model, hp_mesh *mesh, int64_t zero_stage) {
    parallel_plan *self = mesh && ctx_ok(c) ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->mesh = mesh;
    self->mesh_version = mesh->whole->version;
    if (read_axes(c, self, zero_stage))
        add_parameters(c, self, model);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

bool parallel_check_plain(hp_ctx *c, hp_module *model, role kind) {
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
        return parallel_check_plain(c, model, ROLE_PARAMETER) &&
               parallel_check_plain(c, model, ROLE_BUFFER);
    if (model->parallel != self || !self->is_applied)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "hp_parallel_apply has to succeed before a model's trainer is made");
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    return all &&
           ((int64_t)all->count == self->parameter_count ||
            CTX_FAIL(c, HP_ERROR_STATE, "the model has gained parameters since hp_parallel_apply"));
}

bool parallel_check_real(hp_ctx *c, const parallel_plan *self) {
    if (parallel_model_parallel_axes(self) && self->mesh_version != self->mesh->whole->version)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "the job's workers have changed, and only the trainer's model has moved "
                        "with them; another must not be sharded or in stages");
    return !self->mesh->whole->is_imagined ||
           CTX_FAIL(c, HP_ERROR_STATE, "a model on an imagined mesh can only be planned for");
}

/* The mesh of a model without a plan: all the active workers, or outside a job this one alone. */
static hp_mesh *default_mesh(hp_ctx *c) {
    if (c->comm->job)
        return mesh_of_active_set(c);
    return hp_mesh_imagine(c, phrase_format("%s=1", axis_role_name(AXIS_DATA)).text, 0);
}

parallel_plan *parallel_of(hp_ctx *c, hp_module *model) {
    if (!ctx_require(c, model, "the model"))
        return NULL;
    parallel_plan *self = model->parallel ? object_retain(model->parallel)
                                          : parallel_create(c, model, default_mesh(c), 0);
    if (self && parallel_check_current(c, self, model))
        return self;
    object_release(c, self);
    return NULL;
}

const device *parallel_device(const hp_ctx *c, const parallel_plan *self) {
    for (int64_t i = 0; i < self->parameter_count; i++)
        if (!tensor_is_meta(self->parameters[i]->value))
            return tensor_device(self->parameters[i]->value);
    return c->tensor->device;
}

plan_parameter *parallel_find_parameter(const parallel_plan *self, const tensor *value,
                                        int64_t from) {
    while (self->parameters[from % self->parameter_count]->value != value)
        from++;
    return self->parameters[from % self->parameter_count];
}

hp_mesh *parallel_select_mesh(hp_ctx *c, const parallel_plan *self, axis_set first,
                              axis_set second) {
    phrase axes =
        phrase_format("%s%s%s", mesh_describe_axes(self->mesh, first).text,
                      first && second ? "," : "", mesh_describe_axes(self->mesh, second).text);
    return hp_mesh_select(c, self->mesh, axes.text);
}

shape plan_parameter_unsharded_shape(const plan_parameter *self) {
    return self->unsharded_layout ? layout_local_shape(self->unsharded_layout, &self->value->shape)
                                  : self->value->shape;
}

static int rank_of_first_stage(const parallel_plan *plan, stage_set stages) {
    return __builtin_ctzll(stages) % mesh_count(plan->mesh, plan->pipeline_axes);
}

uint64_t plan_parameter_holders(const plan_parameter *self) {
    uint64_t holders = 0;
    for (stage_set left = self->stages; left; left &= left - 1)
        holders |= UINT64_C(1) << rank_of_first_stage(self->plan, left);
    return holders;
}

int plan_parameter_first_holder(const plan_parameter *self) {
    return rank_of_first_stage(self->plan, self->stages);
}
