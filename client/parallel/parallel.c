/* hp_parallel_apply: checks a plan, and applies pipeline parallelism, tensor parallelism and ZeRO
 * (FSDP) to a model, in that order. Plain data parallelism (DDP) changes nothing in a model. */
#include "parallel/parallel.h"

#include <inttypes.h>

#include "parallel/pass.h"
#include "parallel/pipeline/pipeline.h"
#include "parallel/tensor/styles.h"
#include "parallel/zero/zero.h"
#include "runtime/scoped_text.h"
#include "runtime/sized.h"

enum { HIGHEST_ZERO_LEVEL = 3 };

static bool check_request(hp_ctx *c, hp_module *model, const hp_parallel_plan *asked) {
    if (!ctx_require(c, model, "the model") || !ctx_require(c, asked->mesh, "the plan's mesh"))
        return false;
    if (model->parallel)
        return CTX_FAIL(c, HP_ERROR_STATE, "the model has a parallel plan already");
    if (asked->zero < 0 || asked->zero > HIGHEST_ZERO_LEVEL)
        return REJECT(c, "the level of ZeRO is 0 to %d, not %" PRId64, HIGHEST_ZERO_LEVEL,
                      asked->zero);
    const hp_mesh *whole = asked->mesh->whole;
    int32_t places = mesh_count(asked->mesh, mesh_all_axes(asked->mesh));
    int32_t workers = mesh_count(whole, mesh_all_axes(whole));
    return places == workers || REJECT(c, "mesh %s has %d places, but a plan needs all %d workers",
                                       asked->mesh->name.text, places, workers);
}

/* Tells each parameter its block. One that several blocks share belongs to the first. */
static void assign_blocks(hp_ctx *c, const parallel_plan *self, const module_matches *blocks) {
    int64_t last = 0;
    for (size_t i = 0; i < blocks->count; i++) {
        const parameter_list *inside = module_list(c, blocks->modules[i], ROLE_PARAMETER);
        for (size_t k = 0; inside && k < inside->count; k++) {
            plan_parameter *param = parallel_find_parameter(self, inside->items[k].value, last);
            last = param->index;
            if (!param->block)
                param->block = blocks->modules[i];
        }
    }
}

/* Only the mesh's first worker warns, and a job of one worker does not. */
static void warn_of_unused_zero(hp_ctx *c, const parallel_plan *self, int64_t asked_level) {
    axis_set used = self->pipeline_axes | self->tensor_axes | self->data_axes;
    if (asked_level > 0 && !self->sharding_axes && used && mesh_own_member(self->mesh, used) == 0)
        ctx_warn(c, "ZeRO %" PRId64 " does nothing, as the mesh %s has no workers to shard over",
                 asked_level, parallel_describe(self).text);
}

/* The pipeline comes first, so that all workers partition the same, undivided model. */
static void apply(hp_ctx *c, parallel_plan *self, hp_module *model, const hp_parallel_plan *asked) {
    module_matches blocks =
        asked->blocks ? module_match(c, model, asked->blocks) : (module_matches){0};
    assign_blocks(c, self, &blocks);
    if (ctx_ok(c) && self->pipeline_axes)
        self->pipeline = pipeline_create(c, self, &blocks, asked);
    memory_free(c, blocks.modules);
    if (self->tensor_axes)
        parallel_styles_apply(c, self, model);
    else
        parallel_check_plain(c, model, ROLE_PARAMETER);
    if (parallel_check_plain(c, model, ROLE_BUFFER) && self->sharding_axes)
        self->zero = zero_create(c, self);
    self->is_applied = ctx_ok(c);
    if (!self->is_applied)
        return;
    pass_install_hooks(self, model);
    warn_of_unused_zero(c, self, asked->zero);
}

hp_status hp_parallel_apply(hp_ctx *c, hp_module *model, const hp_parallel_plan *given) {
    hp_parallel_plan asked;
    if (!SIZED_READ(c, &asked, given, "hp_parallel_plan") || !check_request(c, model, &asked))
        return hp_check(c);
    model->parallel = parallel_create(c, model, asked.mesh, asked.zero);
    if (model->parallel)
        apply(c, model->parallel, model, &asked);
    return c->status;
}

pipeline_schedule_spec parallel_schedule_spec(const parallel_plan *self) {
    if (!self->pipeline)
        return (pipeline_schedule_spec){.schedule = HP_PIPELINE_1F1B, .workers = 1, .stages = 1};
    return (pipeline_schedule_spec){.schedule = self->pipeline->schedule,
                                    .workers = self->pipeline->workers,
                                    .stages = self->pipeline->stage_count};
}

phrase parallel_describe(const parallel_plan *self) {
    phrase text = {""};
    for (int axis = 0; axis < self->mesh->axis_count; axis++)
        text_append(text.text, sizeof text.text, "%s%s=%d", axis > 0 ? "," : "",
                    self->mesh->names[axis], self->mesh->sizes[axis]);
    if (self->zero_stage > 0)
        text_append(text.text, sizeof text.text, ", ZeRO %d over %s", self->zero_stage,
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
