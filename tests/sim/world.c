/* Generates a job and its schedule of faults from a seed, and runs the simulated clock. */
#include "world.h"

#include <stdarg.h>
#include <stdio.h>

#include "faults.h"
#include "hpd.h"
#include "launcher.h"
#include "network.h"
#include "process.h"
#include "referee.h"

static const double MOMENT_SECONDS = 0.02;
static const double LONGEST_SCHEDULE_SECONDS = 10 * TIMEOUT;
static const double LAST_WORD_SECONDS = TIMEOUT + 3 * LEASE;
enum { MOST_FAULTS = 8 };

/* SplitMix64. */
double world_draw(world *w, double limit) {
    uint64_t bits = w->random += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53 * limit;
}

void world_trace(const world *w, const char *format, ...) {
    if (!w->is_verbose)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%7.2f  ", w->now);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

/* The restart policy of `hpctl run` with no flags, with many restarts, or with few. */
static restart_policy make_up_policy(world *w) {
    if (world_chance(w, 0.3))
        return (restart_policy){.left = (int64_t)USUAL_RESTARTS_EACH * w->size,
                                .most_each = USUAL_RESTARTS_EACH,
                                .may_start_over = true,
                                .may_shrink = true};
    int64_t most = world_chance(w, 0.6) ? 100 : (int64_t)world_draw(w, 3);
    return (restart_policy){
        .left = most, .most_each = most, .takes_any_error = true, .may_start_over = most > 0};
}

static void make_up(world *w) {
    static const char *const MESHES[] = {"dp=1", "dp=2",      "dp=2",         "dp=3",     "dp=3",
                                         "dp=4", "dp=2,tp=2", "dp=2,shard=2", "dp=3,pp=2"};
    const size_t mesh_count = COUNT_OF(MESHES);
    const char *axes = MESHES[(size_t)world_draw(w, (double)mesh_count)];
    mesh_parse(&w->mesh, MESH_USUAL_NAME, axes, &(failure){""});
    w->size = (uint32_t)mesh_count_places(&w->mesh.mesh);
    w->min_workers = (uint32_t)world_draw(w, w->size + 1);
    w->is_sharded = world_chance(w, 0.3);
    w->route = world_chance(w, 0.3) ? HPD__ROUTE__BROKER : HPD__ROUTE__DIRECT;
    w->latency = world_chance(w, 0.5) ? MOMENT_SECONDS : 5 * MOMENT_SECONDS;
    w->duplicate_rate = world_chance(w, 0.5) ? 0.05 : 0;
    w->launcher.restarts.policy = make_up_policy(w);
    w->faults_left = 1 + (int)world_draw(w, MOST_FAULTS);
    w->fault_at = world_chance(w, 0.25) ? world_draw(w, 1.2) : 1.2 + world_draw(w, 2);
    w->launcher.base.current = channel_open(w, &w->launcher.base);
    w->operator.current = channel_open(w, &w->operator);
    world_trace(w, "mesh %s, at least %u workers, route %d, %d restarts", axes, w->min_workers,
                w->route, (int)w->launcher.restarts.policy.left);
}

static void pass_moment(world *w) {
    w->now += MOMENT_SECONDS;
    faults_run(w);
    launcher_run(w);
    FOR_EACH_PROCESS (each, w)
        process_run(w, each);
    hpd_run(w);
}

static bool has_workers(const world *w) {
    FOR_EACH_PROCESS (each, w)
        if (each->stage != GONE)
            return true;
    return w->processes.count == 0 || launcher_is_busy(w);
}

/* With no worker left, hpd is given the time to find that out. */
static Hpd__Job *run_to_end(world *w) {
    for (double quiet_since = 0;; pass_moment(w)) {
        if (w->now > LONGEST_SCHEDULE_SECONDS)
            referee_fail(w, "the job never ends");
        if (has_workers(w) || !w->daemon.core || w->daemon.frozen_until > w->now) {
            quiet_since = w->now;
            continue;
        }
        Hpd__Job *job = hpd_describe_job(w);
        if ((job && job->state >= HPD__JOB__STATE__FINISHED) ||
            w->now - quiet_since > (job ? LAST_WORD_SECONDS : LEASE))
            return job;
        wire_free(job);
    }
}

int world_run(uint64_t seed, bool is_verbose, bool *has_finished) {
    world w = {
        .seed = seed, .random = seed << 32, .is_verbose = is_verbose, .referee = referee_create()};
    make_up(&w);
    int faults = w.faults_left;
    Hpd__Job *job = run_to_end(&w);
    *has_finished = referee_check_end(&w, job);
    wire_free(job);
    network_destroy(&w);
    hpd_destroy(&w);
    list_clear(&w.processes, process_destroy);
    referee_destroy(w.referee);
    return faults - w.faults_left;
}
