/* Adds steps to a run's log of fingerprints, looks them up, and converts the log to and from JSON.
 */
#include "common/files/step_log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { DIGITS_PER_FINGERPRINT = 8, BITS_PER_DIGIT = 4 };
static const char DIGITS[] = "0123456789abcdef";

/* CPUs differ in the bits that they give a NaN. */
static double canonical(double value) {
    return isnan(value) ? NAN : value;
}

uint32_t step_fingerprint(double loss, double grad_norm, double learning_rate, int64_t targets) {
    const double numbers[] = {canonical(loss), canonical(grad_norm), learning_rate,
                              (double)targets};
    return (uint32_t)XXH3_64bits(numbers, sizeof numbers);
}

void step_log_clear(step_log *self) {
    self->last_step = 0;
    self->fingerprint_count = 0;
    self->condition_count = 0;
}

static bool are_alike(step_conditions first, step_conditions second) {
    first.first_step = second.first_step;
    return memcmp(&first, &second, sizeof first) == 0;
}

static void add_conditions(step_log *self, step_conditions next) {
    step_conditions *all = self->conditions;
    if (self->condition_count > 0 && are_alike(all[self->condition_count - 1], next))
        return;
    if (self->condition_count == STEP_LOG_CONDITIONS)
        memmove(all, all + 1, (size_t)--self->condition_count * sizeof *all);
    all[self->condition_count++] = next;
}

void step_log_add(step_log *self, step_conditions conditions, uint32_t fingerprint) {
    if (conditions.first_step != self->last_step + 1)
        step_log_clear(self);
    add_conditions(self, conditions);
    self->last_step = conditions.first_step;
    self->fingerprints[self->last_step % STEP_LOG_FINGERPRINTS] = fingerprint;
    self->fingerprint_count += self->fingerprint_count < STEP_LOG_FINGERPRINTS;
}

const uint32_t *step_log_fingerprint(const step_log *self, int64_t step) {
    bool is_kept = step <= self->last_step && step > self->last_step - self->fingerprint_count;
    return is_kept ? &self->fingerprints[step % STEP_LOG_FINGERPRINTS] : NULL;
}

const step_conditions *step_log_conditions(const step_log *self, int64_t step) {
    for (int64_t i = self->condition_count; step <= self->last_step && i-- > 0;)
        if (self->conditions[i].first_step <= step)
            return &self->conditions[i];
    return NULL;
}

/* ---- As JSON. The fingerprints are one string of hexadecimal digits, the oldest first. ---- */

static json_t *fingerprints_to_json(const step_log *self) {
    char *text = malloc((size_t)self->fingerprint_count * DIGITS_PER_FINGERPRINT + 1);
    if (!text)
        return NULL;
    char *next = text;
    for (int64_t age = self->fingerprint_count; age-- > 0;) {
        uint32_t fingerprint = *step_log_fingerprint(self, self->last_step - age);
        for (int digit = DIGITS_PER_FINGERPRINT; digit-- > 0;)
            *next++ = DIGITS[fingerprint >> digit * BITS_PER_DIGIT & 0xF];
    }
    json_t *string = json_stringn_nocheck(text, (size_t)(next - text));
    free(text);
    return string;
}

static bool fingerprints_from_json(step_log *self, const char *text, size_t length) {
    int64_t count = (int64_t)(length / DIGITS_PER_FINGERPRINT);
    if (length % DIGITS_PER_FINGERPRINT != 0 || strspn(text, DIGITS) != length ||
        count > STEP_LOG_FINGERPRINTS || count > self->last_step)
        return false;
    self->fingerprint_count = count;
    for (int64_t age = count; age-- > 0;) {
        uint32_t fingerprint = 0;
        for (int digit = 0; digit < DIGITS_PER_FINGERPRINT; digit++)
            fingerprint =
                fingerprint << BITS_PER_DIGIT | (uint32_t)(strchr(DIGITS, *text++) - DIGITS);
        self->fingerprints[(self->last_step - age) % STEP_LOG_FINGERPRINTS] = fingerprint;
    }
    return true;
}

static json_t *conditions_to_json(const step_log *self) {
    json_t *rows = json_array();
    for (int64_t i = 0; i < self->condition_count; i++) {
        const step_conditions *each = &self->conditions[i];
        /* clang-format off */
        json_t *row = json_pack("{sI sI sI sI sI}",
                                "first_step", (json_int_t)each->first_step,
                                "arithmetic", (json_int_t)each->arithmetic,
                                "tp", (json_int_t)each->tensor_parallel,
                                "warmup_steps", (json_int_t)each->warmup_steps,
                                "schedule_steps", (json_int_t)each->schedule_steps);
        /* clang-format on */
        if (json_array_append_new(rows, row) != 0) {
            json_decref(rows);
            return NULL;
        }
    }
    return rows;
}

/* -1 if the key has no integer. */
static int64_t integer_at(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static bool conditions_from_json(step_log *self, const json_t *rows) {
    if (!json_is_array(rows) || json_array_size(rows) > STEP_LOG_CONDITIONS)
        return false;
    int64_t step_before = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        step_conditions next = {.first_step = integer_at(row, "first_step"),
                                .arithmetic = integer_at(row, "arithmetic"),
                                .tensor_parallel = integer_at(row, "tp"),
                                .warmup_steps = integer_at(row, "warmup_steps"),
                                .schedule_steps = integer_at(row, "schedule_steps")};
        if (next.first_step <= step_before || next.first_step > self->last_step ||
            next.tensor_parallel < 1)
            return false;
        step_before = next.first_step;
        self->conditions[self->condition_count++] = next;
    }
    return true;
}

json_t *step_log_to_json(const step_log *self) {
    /* clang-format off */
    return json_pack("{sI so so}",
                     "last_step", (json_int_t)self->last_step,
                     "conditions", conditions_to_json(self),
                     "fingerprints", fingerprints_to_json(self));
    /* clang-format on */
}

bool step_log_from_json(step_log *self, json_t *stored) {
    step_log_clear(self);
    if (!stored)
        return true;
    const json_t *fingerprints = json_object_get(stored, "fingerprints");
    self->last_step = integer_at(stored, "last_step");
    return self->last_step >= 0 && self->last_step < INT64_MAX && json_is_string(fingerprints) &&
           fingerprints_from_json(self, json_string_value(fingerprints),
                                  json_string_length(fingerprints)) &&
           conditions_from_json(self, json_object_get(stored, "conditions"));
}
