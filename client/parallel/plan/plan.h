/* A parallel plan as applied to a model: which mesh axes serve which kind of parallelism, and where
 * each parameter lies. Every kind of parallelism builds on this record. A model without a plan gets
 * one for plain data parallelism (DDP) over its job. */
#pragma once

#include "comm/job/mesh.h"
#include "hp/parallel.h"
#include "nn/module.h"
#include "tensor/unshard_hook.h"

/* A set of pipeline stages, with bit s for stage s. A model without a pipeline is all stage 0. */
typedef uint64_t stage_set;

/* The stage of a forward pass that takes one input through the whole pipeline. */
enum { ALL_STAGES = -1 };

/* What a plan knows of one parameter. It is that parameter's unshard hook too. */
typedef struct plan_parameter {
    unshard_hook base;
    struct parallel_plan *plan; /* NULL once the plan has been freed */
    int64_t index;              /* in the plan's `parameters` */
    tensor *value;              /* holds a reference */
    /* The layout in which the model's code sees the parameter: that of tensor parallelism, without
     * ZeRO's sharding. NULL for a plain tensor. */
    const hp_layout *unsharded_layout;
    const hp_module *block; /* the repeated block that has the parameter, or NULL */
    stage_set stages;       /* the stages that use the parameter */
} plan_parameter;

typedef struct parallel_plan {
    object base;
    hp_mesh *mesh;
    uint64_t mesh_version; /* the version of the mesh for which the parameters are sharded */

    /* The mesh's axes by their use. Axes of size 1 are in none of these sets. */
    axis_set pipeline_axes;
    axis_set tensor_axes;
    axis_set data_axes;     /* the micro-batches are divided along these */
    axis_set sharding_axes; /* the data axes over which ZeRO shards */
    int zero_stage;         /* ZeRO's stage, 1 to 3; 0 without sharding axes */

    plan_parameter **parameters; /* in the model's order */
    int64_t parameter_count;
    struct pipeline *pipeline; /* holds a reference; NULL without pipeline axes */
    struct zero_state *zero;   /* holds a reference; NULL without sharding axes */

    bool is_applied; /* hp_parallel_apply has succeeded */
    bool is_in_pass;
    int64_t calls_open; /* nested calls of the model, if the outermost of them began the pass */
} parallel_plan;

/* Creates a plan that lists the model's parameters, but has not changed the model. Returns a new
 * reference, or NULL after an error. */
parallel_plan *parallel_create(hp_ctx *c, hp_module *model, hp_mesh *mesh, int64_t zero_stage);

/* Returns a new reference to the model's plan, or NULL after an error. */
parallel_plan *parallel_of(hp_ctx *c, hp_module *model);

/* Fails unless this is the model's plan, and the model has gained no parameter since. */
bool parallel_check_current(hp_ctx *c, const parallel_plan *self, hp_module *model);

/* Fails unless the plan can run: its mesh has workers, and those for which it was sharded. */
bool parallel_check_real(hp_ctx *c, const parallel_plan *self);

/* Fails if any of the model's parameters, or buffers, is a DTensor. */
bool parallel_check_plain(hp_ctx *c, hp_module *model, role kind);

/* Where this worker's parameters are. While they are all on meta, the context's own device. */
const device *parallel_device(const hp_ctx *c, const parallel_plan *self);

/* Finds a parameter that the plan must have. The search begins at index `from`, and wraps. */
plan_parameter *parallel_find_parameter(const parallel_plan *self, const tensor *value,
                                        int64_t from);

/* The sub-mesh along two sets of the plan's axes, in that order. NULL after an error. */
hp_mesh *parallel_select_mesh(hp_ctx *c, const parallel_plan *self, axis_set first,
                              axis_set second);

/* The axes along which workers hold different parts of one replica of the state. */
static inline axis_set parallel_model_parallel_axes(const parallel_plan *self) {
    return self->pipeline_axes | self->tensor_axes | self->sharding_axes;
}

/* This worker's coordinate along the pipeline axis; 0 without a pipeline. */
static inline int parallel_pipeline_rank(const parallel_plan *self) {
    return mesh_own_member(self->mesh, self->pipeline_axes);
}

/* From ZeRO 2 on, gradients are reduce-scattered to the owners of the shards. */
static inline bool parallel_shards_gradients(const parallel_plan *self) {
    return self->zero_stage >= 2;
}

/* Below ZeRO 3 a parameter stays unsharded after its use, as with FSDP's
 * reshard_after_forward=False. */
static inline bool parallel_keeps_unsharded(const parallel_plan *self) {
    return self->zero_stage < 3;
}

static inline const char *plan_parameter_path(const plan_parameter *self) {
    return self->value->parameter_path->text;
}

/* The shape of this worker's local tensor while the model's code sees the parameter. */
shape plan_parameter_unsharded_shape(const plan_parameter *self);

/* The pipeline ranks that hold the parameter, with bit r for rank r. */
uint64_t plan_parameter_holders(const plan_parameter *self);

/* The pipeline rank of the first stage that uses the parameter. */
int plan_parameter_first_holder(const plan_parameter *self);
