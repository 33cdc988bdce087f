/* A run's losses so far, in bounded memory, and what its validations have found. */
#pragma once

#include <jansson.h>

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
} training_history;

void history_clear(training_history *self);
void history_add_step(training_history *self, const hp_step_report *report);
void history_add_validation(training_history *self, validated_loss found);

/* The history as a checkpoint's manifest holds it. NULL for lack of memory. */
json_t *history_to_json(const training_history *self);

/* Replaces the history; with an empty one if `stored` is NULL. False if it has another form. */
bool history_from_json(training_history *self, json_t *stored);
