/* Keeps moving averages of a job's steps, and a bounded series of samples for its loss curve. All
 * of it stays in memory, so that a step stores nothing. */
#include "daemon/core/state/throughput.h"

#include <math.h>
#include <stdlib.h>

#include "common/program/must.h"

enum { MOST_SAMPLES = 256 };

/* In the moving averages, a step's weight falls by a factor of e in this time. */
static const double MEMORY_SECONDS = 5;

/* A step that has taken this many times the usual has begun to lower the rate. */
static const double LATE = 2;

/* A time that a worker has reported, or 0 if it cannot be true. */
static double sane_seconds(double claimed) {
    static const double YEAR = 3e7;
    return claimed > 0 && claimed < YEAR ? claimed : 0;
}

static void join_samples(Hpd__Sample *earlier, const Hpd__Sample *later) {
    uint64_t steps = earlier->steps + later->steps;
    earlier->loss += (later->loss - earlier->loss) * (double)later->steps / (double)steps;
    earlier->last_step = later->last_step;
    earlier->steps = steps;
    earlier->targets += later->targets;
    earlier->seconds += later->seconds;
}

static void halve_samples(job_throughput *self) {
    void **samples = self->samples.items;
    for (size_t i = 0; i < MOST_SAMPLES / 2; i++) {
        join_samples(samples[2 * i], samples[2 * i + 1]);
        free(samples[2 * i + 1]);
        samples[i] = samples[2 * i];
    }
    list_remove(&self->samples, MOST_SAMPLES / 2, MOST_SAMPLES / 2);
    self->halvings++;
}

static Hpd__Sample *last_sample(const job_throughput *self) {
    return self->samples.count > 0 ? self->samples.items[self->samples.count - 1] : NULL;
}

static void add_sample(job_throughput *self, const Hpd__Sample *step) {
    while (last_sample(self) && last_sample(self)->last_step >= step->last_step) { /* a rollback */
        free(last_sample(self));
        list_remove(&self->samples, self->samples.count - 1, 1);
    }
    if (last_sample(self) && last_sample(self)->steps >> self->halvings == 0) {
        join_samples(last_sample(self), step);
        return;
    }
    if (self->samples.count == MOST_SAMPLES)
        halve_samples(self);
    Hpd__Sample *added = must_allocate(1, sizeof *added);
    *added = *step;
    list_append(&self->samples, added);
}

/* Adds a voter's times to its totals. `weight` is this step's in the moving averages. */
static void add_timing(core_worker *voter, double now, double weight) {
    Hpd__RankTiming *timing = &voter->timing;
    double computed = sane_seconds(voter->vote->compute_seconds);
    double waited = sane_seconds(voter->vote->wait_seconds) + now - voter->voted_at;
    if (timing->compute_seconds == 0)
        weight = 1;
    timing->compute_seconds += computed;
    timing->wait_seconds += waited;
    timing->recent_compute += weight * (computed - timing->recent_compute);
    timing->recent_wait += weight * (waited - timing->recent_wait);
}

void throughput_count_step(core *self, core_job *job, const Hpd__Vote *vote) {
    job_throughput *known = &job->throughput;
    Hpd__Sample step = HPD__SAMPLE__INIT;
    step.last_step = job->info.steps_done;
    step.steps = 1;
    step.loss = job->info.loss;
    step.targets = (double)vote->targets;
    step.seconds = known->steps > 0
                       ? self->now - known->stepped_at
                       : sane_seconds(vote->compute_seconds) + sane_seconds(vote->wait_seconds);
    add_sample(known, &step);

    double kept = exp(-step.seconds / MEMORY_SECONDS);
    known->steps = kept * known->steps + 1;
    known->targets = kept * known->targets + step.targets;
    known->seconds = kept * known->seconds + step.seconds;
    known->stepped_at = self->now;
    FOR_EACH_WORKER (each, job)
        if (each->vote)
            add_timing(each, self->now, 1 / known->steps);
    self->steps++;
}

static double find_wait_share(const core_job *job) {
    double computed = 0;
    double waited = 0;
    FOR_EACH_WORKER (each, job) {
        computed += worker_is_active(each) ? each->timing.recent_compute : 0;
        waited += worker_is_active(each) ? each->timing.recent_wait : 0;
    }
    return waited > 0 ? waited / (computed + waited) : 0;
}

void throughput_describe(const core *self, const core_job *job, Hpd__Job *out) {
    const job_throughput *known = &job->throughput;
    if (!*out->shortage)
        out->shortage = (char *)job->missing_state.text;
    if (out->state != HPD__JOB__STATE__RUNNING || job->round.is_held || *out->shortage ||
        known->seconds <= 0)
        return;
    double overdue = self->now - known->stepped_at - LATE * known->seconds / known->steps;
    double seconds = known->seconds + fmax(overdue, 0);
    out->steps_per_second = known->steps / seconds;
    out->targets_per_second = known->targets / seconds;
    out->wait_share = find_wait_share(job);
}
