/* Learning-rate schedules. */
#pragma once

#include "hp/optimizer.h"

/* Copies and checks a caller's schedule, which may be NULL. */
bool lr_schedule_read(hp_ctx *c, const hp_schedule *given, hp_schedule *out);

/* The factor on the learning rate at `step`, which counts from 0. */
double lr_schedule_factor(const hp_schedule *self, int64_t step);
