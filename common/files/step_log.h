/* A fingerprint of each step of a run, and the conditions that it was taken under. With those, the
 * steps between two checkpoints can be taken again, and compared one by one. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* The log's key in a manifest. */
#define STEP_LOG_KEY "step_log"

/* A log that is full forgets its oldest entry. */
enum { STEP_LOG_FINGERPRINTS = 1 << 16, STEP_LOG_CONDITIONS = 256 };

/* What decides a step's bits, and may yet change when a run is resumed. */
typedef struct step_conditions {
    int64_t first_step;      /* counted from 1; they hold until the next conditions begin */
    int64_t arithmetic;      /* its version */
    int64_t tensor_parallel; /* the workers that share each product, or 1 */
    int64_t warmup_steps;
    int64_t schedule_steps;
} step_conditions;

/* All zeros is an empty log. It passes between workers as bytes. */
typedef struct step_log {
    int64_t last_step;
    int64_t fingerprint_count; /* of the steps up to the last */
    int64_t condition_count;
    step_conditions conditions[STEP_LOG_CONDITIONS];
    uint32_t fingerprints[STEP_LOG_FINGERPRINTS]; /* a ring, indexed by the step */
} step_log;

/* A hash of what a step has reported. The loss depends on the step's data and on the weights that
 * it uses, and the norm on every gradient. */
uint32_t step_fingerprint(double loss, double grad_norm, double learning_rate, int64_t targets);

void step_log_clear(step_log *self);

/* Adds the step `conditions.first_step`. Unless that follows the last, the log begins anew. */
void step_log_add(step_log *self, step_conditions conditions, uint32_t fingerprint);

/* Each is NULL for a step of which the log has no such record. */
const uint32_t *step_log_fingerprint(const step_log *self, int64_t step);
const step_conditions *step_log_conditions(const step_log *self, int64_t step);

/* The log as a manifest holds it. NULL for lack of memory. */
json_t *step_log_to_json(const step_log *self);

/* Replaces the log; with an empty one if `stored` is NULL. False if it has another form. */
bool step_log_from_json(step_log *self, json_t *stored);
