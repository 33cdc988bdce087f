/* A run's losses and fingerprints so far, in bounded memory, and what its validations have found.
 */
#pragma once

#include <jansson.h>

#include "common/files/step_log.h"
#include "hp/history.h"

/* Every point but the last is the mean of as many as the first. */
typedef struct history_curve {
    int64_t count;
    hp_history_point points[HP_HISTORY_POINTS];
} history_curve;

/* A validation's loss, after so many steps. The step is -1 for none. */
typedef struct validated_loss {
    int64_t step;
    double loss;
} validated_loss;

/* It passes between workers as bytes. */
typedef struct training_history {
    history_curve steps;
    history_curve validations;
    validated_loss last;
    validated_loss best;
    validated_loss best_trained; /* of those after the first step */
    int64_t without_improvement; /* as in hp_validation */
    step_log log;
} training_history;

void history_clear(training_history *self);

/* `conditions.first_step` is the report's step. One that was skipped gets only a fingerprint. */
void history_add_step(training_history *self, const hp_step_report *report,
                      step_conditions conditions);

void history_add_validation(training_history *self, validated_loss found);

/* Adds the history to the keys of a checkpoint's manifest. False for lack of memory. */
bool history_add_to_manifest(const training_history *self, json_t *keys);

/* Replaces the history with a manifest's, which may have none. False if it has another form. */
bool history_from_manifest(training_history *self, const json_t *keys);
