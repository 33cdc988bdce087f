/* The memory that a run would need with other settings. */
#pragma once

#include "hptrain/invocation/run.h"

typedef enum memory_kind { MEMORY_OF_HOST, MEMORY_OF_DEVICE } memory_kind;

/* The bytes of that kind that a worker adds to its neighbours' needs. They leave out a checkpoint's
 * snapshot, which a run can do without. */
int64_t trial_need(const hp_memory_estimate *estimate, memory_kind kind);

/* Estimates one rank of `trial`, which is a copy of a prepared run in which settings or `axes` have
 * been changed. It gets a model of its own, on meta, which is gone again afterwards. */
hp_status trial_estimate(hp_ctx *c, hptrain_run trial, int64_t rank, hp_memory_estimate *estimate);

/* The `axes` of a run without --mesh. */
phrase trial_data_parallel_axes(int64_t workers);

/* As in "dp=4,tp=2", for a multiple of `tensor_parallel` workers. */
phrase trial_axes(int64_t workers, int64_t tensor_parallel);
