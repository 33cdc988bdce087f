/* A plan that has been applied to a model. A model without one is data-parallel over its job. */
#pragma once

#include "comm/job/mesh.h"
#include "hp/parallel.h"
#include "nn/module.h"
#include "parallel/pipeline/schedule.h"
#include "tensor/unshard_hook.h"

/* Bit s stands for stage s. A model that is not in a pipeline is all stage 0. */
typedef uint64_t stage_set;

/* What the plan knows of one parameter. */
typedef struct plan_parameter {
    unshard_hook base;
    struct parallel_plan *plan; /* NULL once that is gone */
    int64_t number;
    tensor *value;            /* counted */
    const hp_layout *working; /* in which the model's code sees it; NULL for plain */
    const hp_module *block;   /* that it belongs to, or NULL */
    stage_set stages;         /* that use it */
} plan_parameter;

typedef struct parallel_plan {
    object base;
    hp_mesh *mesh;
    uint64_t mesh_version; /* for which the parameters are cut */
    /* Sets of its axes, which leave out those of one place: */
    axis_set pipeline_axes;
    axis_set tensor_axes;
    axis_set data_axes;     /* along which the micro-batches are dealt */
    axis_set sharding_axes; /* a part of those */
    int zero;               /* 0 unless there is such a part */

    plan_parameter **holdings; /* in the order of the model's parameters */
    int64_t count;
    struct pipeline *pipeline; /* counted, or NULL */
    struct shards *shards;     /* likewise */

    bool is_applied; /* by hp_parallel_apply, to the end */
    bool is_in_pass;
    int64_t calls_open; /* of the model, in a pass that the outermost of them began */
} parallel_plan;

/* A new reference to the model's plan, or NULL after an error. */
parallel_plan *parallel_of(hp_ctx *c, hp_module *model);

/* Whether it is still the plan of this model, as that is now. */
bool parallel_check_current(hp_ctx *c, const parallel_plan *self, hp_module *model);

/* Whether its mesh has workers, and those for which the parameters are cut. */
bool parallel_check_real(hp_ctx *c, const parallel_plan *self);

/* Along these, the workers hold different parts of one replica of the state. */
static inline axis_set parallel_replica_axes(const parallel_plan *self) {
    return self->pipeline_axes | self->tensor_axes | self->sharding_axes;
}

/* This worker's place along the pipe; and that of the first stage that uses a parameter. */
static inline int parallel_own_place(const parallel_plan *self) {
    return mesh_own_member(self->mesh, self->pipeline_axes);
}

static inline int parallel_first_holder(const parallel_plan *self, const plan_parameter *held) {
    return __builtin_ctzll(held->stages) % mesh_count(self->mesh, self->pipeline_axes);
}

/* Of its timetables, but for the rounds and the direction. */
pipeline_schedule_spec parallel_schedule_spec(const parallel_plan *self);

/* Of the parameter, which the plan must have; the search begins at `from`. */
plan_parameter *parallel_find(const parallel_plan *self, const tensor *value, int64_t from);

phrase parallel_describe(const parallel_plan *self);

/* The part of the mesh along two sets of axes, in that order. */
hp_mesh *parallel_select(hp_ctx *c, const parallel_plan *self, axis_set first, axis_set second);

static inline const char *plan_parameter_path(const plan_parameter *self) {
    return self->value->parameter_path->text;
}

/* This worker's part of the parameter as the model's code sees it. */
static inline shape plan_parameter_working_shape(const plan_parameter *self) {
    return self->working ? layout_local_shape(self->working, &self->value->shape)
                         : self->value->shape;
}
