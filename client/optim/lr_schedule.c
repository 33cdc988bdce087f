/* The learning-rate schedule: linear warm-up, and then a constant or cosine decay. */
#include "optim/lr_schedule.h"

#include <inttypes.h>
#include <math.h>

#include "common/math/elementary.h"
#include "runtime/context.h"
#include "runtime/sized.h"

bool lr_schedule_read(hp_ctx *c, const hp_schedule *given, hp_schedule *out) {
    if (!SIZED_READ(c, out, given, "hp_schedule"))
        return false;
    if (out->kind != HP_SCHEDULE_CONSTANT && out->kind != HP_SCHEDULE_COSINE)
        return REJECT(c, "%" PRId64 " is not an hp_schedule_kind", out->kind);
    if (out->warmup < 0)
        return REJECT(c, "a warm-up cannot have %" PRId64 " steps", out->warmup);
    if (out->kind == HP_SCHEDULE_COSINE && out->steps < 1)
        return REJECT(c, "a cosine schedule needs its number of steps");
    return (out->floor >= 0 && out->floor <= 1) ||
           REJECT(c, "a schedule's floor must be from 0 to 1, not %g", out->floor);
}

double lr_schedule_factor(const hp_schedule *self, int64_t step) {
    if (step < self->warmup)
        return (double)(step + 1) / (double)self->warmup;
    if (self->kind == HP_SCHEDULE_CONSTANT)
        return 1;
    if (step >= self->steps)
        return self->floor;
    double progress = (double)(step - self->warmup) / (double)(self->steps - self->warmup);
    return self->floor + (1 - self->floor) * (1 + math_cos(M_PI * progress)) / 2;
}
