/* A plan that has been applied to a model. A model without one is data-parallel over its job. */
#pragma once

#include "comm/mesh.h"
#include "hp/parallel.h"
#include "nn/module.h"
#include "parallel/timetable.h"
#include "tensor/lender.h"

/* Bit s stands for stage s. A model that is not in a pipeline is all stage 0. */
typedef uint64_t stage_set;

/* What the plan knows of one parameter. */
typedef struct holding {
    lender base;
    struct parallel *plan; /* NULL once that is gone */
    int64_t number;
    tensor *value;            /* counted */
    const hp_layout *working; /* in which the model's code sees it; NULL for plain */
    const hp_module *block;   /* that it belongs to, or NULL */
    stage_set stages;         /* that use it */
} holding;

typedef struct parallel {
    object base;
    hp_mesh *mesh;
    uint64_t mesh_version; /* for which the parameters are cut */
    /* Sets of its axes, which leave out those of one place: */
    axis_set pipe;
    axis_set tensor;
    axis_set data;     /* along which the micro-batches are dealt */
    axis_set sharding; /* a part of those */
    int zero;          /* 0 unless there is such a part */

    holding **holdings; /* in the order of the model's parameters */
    int64_t count;
    struct pipeline *pipeline; /* counted, or NULL */
    struct shards *shards;     /* likewise */

    bool is_applied; /* by hp_parallel_apply, to the end */
    bool is_in_pass;
    int64_t calls_open; /* of the model, in a pass that the outermost of them began */
} parallel;

/* A new reference to the model's plan, or NULL after an error. */
parallel *parallel_of(hp_ctx *c, hp_module *model);

/* Whether it is still the plan of this model, as that is now. */
bool parallel_check_current(hp_ctx *c, const parallel *self, hp_module *model);

/* Whether its mesh has workers, and those for which the parameters are cut. */
bool parallel_check_real(hp_ctx *c, const parallel *self);

/* Along these, the workers hold different parts of one replica of the state. */
static inline axis_set parallel_replica_axes(const parallel *self) {
    return self->pipe | self->tensor | self->sharding;
}

/* This worker's place along the pipe; and that of the first stage that uses a parameter. */
static inline int parallel_own_place(const parallel *self) {
    return mesh_own_member(self->mesh, self->pipe);
}

static inline int parallel_first_holder(const parallel *self, const holding *held) {
    return __builtin_ctzll(held->stages) % mesh_count(self->mesh, self->pipe);
}

/* Of its timetables, but for the rounds and the direction. */
timetable_form parallel_form(const parallel *self);

/* Of the parameter, which the plan must have; the search begins at `from`. */
holding *parallel_find(const parallel *self, const tensor *value, int64_t from);

phrase parallel_describe(const parallel *self);

/* The part of the mesh along two sets of axes, in that order. */
hp_mesh *parallel_select(hp_ctx *c, const parallel *self, axis_set first, axis_set second);

static inline const char *holding_path(const holding *self) {
    return self->value->parameter_site->path;
}

/* This worker's part of the parameter as the model's code sees it. */
static inline shape holding_working_shape(const holding *self) {
    return self->working ? layout_local_shape(self->working, &self->value->shape)
                         : self->value->shape;
}
