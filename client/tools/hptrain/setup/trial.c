/* Builds and plans a model once more, on a mesh without workers. */
#include "hptrain/setup/trial.h"

#include <inttypes.h>

#include "common/layout/axis_role.h"
#include "hptrain/setup/memory.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/plan.h"

int64_t trial_need(const hp_memory_estimate *estimate, memory_kind kind) {
    return kind == MEMORY_OF_DEVICE ? estimate->device_total
                                    : estimate->total - estimate->snapshot - estimate->shared;
}

hp_status trial_estimate(hp_ctx *c, hptrain_run trial, int64_t rank, hp_memory_estimate *estimate) {
    trial.model = NULL;
    trial.plan = (hp_training_plan){0};
    trial.is_trial = true;
    if (model_build(c, &trial) == HP_OK &&
        plan_training(c, &trial, hp_mesh_imagine(c, trial.axes.text, rank)) == HP_OK &&
        memory_wrap_blocks(c, &trial, false) == HP_OK)
        hp_training_estimate_memory(c, &trial.plan, estimate);
    hp_optimizer_destroy(c, trial.plan.optimizer);
    hp_module_destroy(c, trial.model);
    return hp_check(c);
}

phrase trial_axes(int64_t workers, int64_t tensor_parallel) {
    phrase axes = trial_data_parallel_axes(workers / tensor_parallel);
    if (tensor_parallel > 1)
        text_append(axes.text, sizeof axes.text, ",%s=%" PRId64, axis_role_name(AXIS_TENSOR),
                    tensor_parallel);
    return axes;
}

phrase trial_data_parallel_axes(int64_t workers) {
    return phrase_format("%s=%" PRId64, axis_role_name(AXIS_DATA), workers);
}
