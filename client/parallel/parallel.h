/* A parallel plan with all its kinds of parallelism put together. */
#pragma once

#include "parallel/pipeline/schedule.h"
#include "parallel/plan/plan.h"

/* The spec of the plan's pipeline schedules, in which the caller sets `rounds` and `has_backward`.
 * A plan without a pipeline has one stage. */
pipeline_schedule_spec parallel_schedule_spec(const parallel_plan *self);

/* The plan in a line, as in "dp=2,shard=2, ZeRO 3 over shard". */
phrase parallel_describe(const parallel_plan *self);
