/* Adds steps and validations to a run's history, and converts it to and from JSON. */
#include "optim/history.h"

#include <math.h>

static const validated_loss NONE = {.step = -1, .loss = INFINITY};

void history_clear(training_history *self) {
    self->steps.count = 0;
    self->validations.count = 0;
    self->last = NONE;
    self->best = NONE;
    self->best_trained = NONE;
    self->without_improvement = 0;
    step_log_clear(&self->log);
}

static hp_history_point merge(hp_history_point earlier, hp_history_point later) {
    int64_t count = earlier.count + later.count;
    double share = (double)later.count / (double)count;
    return (hp_history_point){
        .step = later.step,
        .count = count,
        .loss = earlier.loss + share * (later.loss - earlier.loss),
        .grad_norm = earlier.grad_norm + share * (later.grad_norm - earlier.grad_norm),
        .learning_rate =
            earlier.learning_rate + share * (later.learning_rate - earlier.learning_rate)};
}

static void add_point(history_curve *self, hp_history_point next) {
    hp_history_point *points = self->points;
    if (self->count > 0 && points[self->count - 1].count < points[0].count) {
        points[self->count - 1] = merge(points[self->count - 1], next);
        return;
    }
    if (self->count == HP_HISTORY_POINTS) {
        self->count /= 2;
        for (int64_t i = 0; i < self->count; i++)
            points[i] = merge(points[2 * i], points[2 * i + 1]);
    }
    points[self->count++] = next;
}

void history_add_step(training_history *self, const hp_step_report *report,
                      step_conditions conditions) {
    step_log_add(
        &self->log, conditions,
        step_fingerprint(report->loss, report->grad_norm, report->learning_rate, report->targets));
    if (report->is_skipped)
        return;
    add_point(&self->steps, (hp_history_point){.step = report->step,
                                               .count = 1,
                                               .loss = report->loss,
                                               .grad_norm = report->grad_norm,
                                               .learning_rate = report->learning_rate});
}

void history_add_validation(training_history *self, validated_loss found) {
    add_point(&self->validations,
              (hp_history_point){.step = found.step, .count = 1, .loss = found.loss});
    bool is_first_trained = self->last.step <= 0;
    self->last = found;
    if (found.loss < self->best.loss)
        self->best = found;
    if (found.step == 0)
        return;
    bool improves = found.loss < self->best_trained.loss;
    if (improves)
        self->best_trained = found;
    self->without_improvement = improves || is_first_trained ? 0 : self->without_improvement + 1;
}

/* ---- As JSON, which has no infinities: null stands for whatever is not finite ---- */

static json_t *to_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static double from_number(const json_t *number) {
    return json_is_number(number) ? json_number_value(number) : NAN;
}

static json_t *curve_to_json(const history_curve *self) {
    json_t *rows = json_array();
    for (const hp_history_point *each = self->points; each < self->points + self->count; each++) {
        json_t *row = json_pack("[IIooo]", (json_int_t)each->step, (json_int_t)each->count,
                                to_number(each->loss), to_number(each->grad_norm),
                                to_number(each->learning_rate));
        if (json_array_append_new(rows, row) != 0) {
            json_decref(rows);
            return NULL;
        }
    }
    return rows;
}

static bool curve_from_json(history_curve *self, json_t *rows) {
    if (!json_is_array(rows) || json_array_size(rows) > HP_HISTORY_POINTS)
        return false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_int_t step;
        json_int_t count;
        json_t *means[3];
        if (json_unpack(json_array_get(rows, i), "[IIooo]", &step, &count, &means[0], &means[1],
                        &means[2]) != 0 ||
            step < 0 || count < 1 || count - 1 > step)
            return false;
        self->points[self->count++] = (hp_history_point){.step = step,
                                                         .count = count,
                                                         .loss = from_number(means[0]),
                                                         .grad_norm = from_number(means[1]),
                                                         .learning_rate = from_number(means[2])};
    }
    return true;
}

static json_t *loss_to_json(validated_loss self) {
    return json_pack("[Io]", (json_int_t)self.step, to_number(self.loss));
}

static bool loss_from_json(validated_loss *self, json_t *pair) {
    json_int_t step;
    json_t *loss;
    if (json_unpack(pair, "[Io]", &step, &loss) != 0)
        return false;
    *self = step < 0 ? NONE : (validated_loss){.step = step, .loss = from_number(loss)};
    return true;
}

static json_t *losses_to_json(const training_history *self) {
    /* clang-format off */
    return json_pack("{so so so so so sI}",
                     "steps", curve_to_json(&self->steps),
                     "validations", curve_to_json(&self->validations),
                     "last", loss_to_json(self->last),
                     "best", loss_to_json(self->best),
                     "best_trained", loss_to_json(self->best_trained),
                     "without_improvement", (json_int_t)self->without_improvement);
    /* clang-format on */
}

static bool losses_from_json(training_history *self, json_t *stored) {
    self->without_improvement = json_integer_value(json_object_get(stored, "without_improvement"));
    return !stored ||
           (curve_from_json(&self->steps, json_object_get(stored, "steps")) &&
            curve_from_json(&self->validations, json_object_get(stored, "validations")) &&
            loss_from_json(&self->last, json_object_get(stored, "last")) &&
            loss_from_json(&self->best, json_object_get(stored, "best")) &&
            loss_from_json(&self->best_trained, json_object_get(stored, "best_trained")));
}

bool history_add_to_manifest(const training_history *self, json_t *keys) {
    return json_object_set_new(keys, "history", losses_to_json(self)) == 0 &&
           json_object_set_new(keys, STEP_LOG_KEY, step_log_to_json(&self->log)) == 0;
}

bool history_from_manifest(training_history *self, const json_t *keys) {
    history_clear(self);
    return losses_from_json(self, json_object_get(keys, "history")) &&
           step_log_from_json(&self->log, json_object_get(keys, STEP_LOG_KEY));
}
