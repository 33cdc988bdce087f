/* One run of hptrain: its model, with the plan and the optimizer that the flags ask for. */
#pragma once

#include <hp/hp.h>

#include "hptrain/settings.h"

typedef struct run {
    settings settings;
    hp_model_info info;
    hp_module *model;
    hp_dataset *data;
    hp_training_plan plan;
    hp_trainer *trainer;
    bool is_misused; /* the error is in the flags */
} run;

/* On meta; it gets its memory once the run is known to fit. */
hp_status run_load_model(hp_ctx *c, run *self);

/* Spreads the model over a mesh, and fills in the training plan. */
hp_status run_make_plan(hp_ctx *c, run *self, hp_mesh *mesh);

/* An hp_summed_loss whose payload is the run. */
hp_tensor run_summed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index, int64_t *targets);
