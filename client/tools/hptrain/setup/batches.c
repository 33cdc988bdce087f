/* Converts between steps, samples and epochs. */
#include "hptrain/setup/batches.h"

#include <math.h>
#include <string.h>

static const double MOST_SAMPLES = 0x1p62;

sample_range batches_at(const hptrain_run *self, int64_t steps_done) {
    int64_t batch = self->settings.global_batch;
    if (!self->has_short_batches)
        return (sample_range){.first = steps_done * batch, .count = batch};
    int64_t samples = hp_dataset_size(self->data);
    int64_t steps_in_epoch = divide_up(samples, batch);
    int64_t taken = steps_done % steps_in_epoch * batch;
    return (sample_range){.first = steps_done / steps_in_epoch * samples + taken,
                          .count = min_i64(batch, samples - taken)};
}

int64_t batches_count_steps(const hptrain_run *self, double epochs) {
    int64_t batch = self->settings.global_batch;
    int64_t samples = hp_dataset_size(self->data);
    int64_t room = self->has_short_batches ? round_up(samples, batch) : samples;
    return (int64_t)ceil(fmin(epochs * (double)room, MOST_SAMPLES) / (double)batch);
}

phrase batches_describe_epochs(const hptrain_run *self, int64_t steps) {
    double taken = self->has_short_batches ? (double)batches_at(self, steps).first
                                           : (double)steps * (double)self->settings.global_batch;
    phrase count = phrase_format("%.3g", taken / (double)hp_dataset_size(self->data));
    return phrase_format("%s epoch%s", count.text, strcmp(count.text, "1") == 0 ? "" : "s");
}
