/* Divides a machine's cores among workers. */
#include "hpctl/run/places.h"

#include <math.h>
#include <stdlib.h>

#include "common/macros.h"
#include "common/program/must.h"

/* More threads than this in one worker spend too much of each op in waiting for the last. */
enum { MOST_CORES_EACH = 16 };

/* An efficiency core has vector units of about half the width. */
enum { FAST_SPEED = 2, SLOW_SPEED = 1 };

/* The share of the cores that may be of no use because the workers' shares differ. */
static const double MOST_UNEVEN = 1.0 / 8;

static void add_core(worker_place *place, const machine_core *core) {
    hwloc_bitmap_or(place->cpus, place->cpus, core->cpus);
    hwloc_bitmap_or(place->memory, place->memory, core->memory);
    place->cores++;
}

/* ---- Workers with cores of their own ---- */

/* Deals `cores` of one speed, each to a worker that has the least speed so far. Where they do not
 * go round, the workers that get one are spread out. So workers that divide the NUMA nodes or the
 * caches evenly do not straddle them, whatever the cores in each. */
static void deal(int64_t cores, int speed, int64_t workers, int64_t *speeds, int64_t *dealt) {
    while (cores > 0) {
        int64_t least = INT64_MAX;
        int64_t slowest = 0;
        for (int64_t i = 0; i < workers; i++)
            least = min_i64(least, speeds[i]);
        for (int64_t i = 0; i < workers; i++)
            slowest += speeds[i] == least;
        int64_t given = min_i64(cores, slowest);
        for (int64_t i = 0, seen = 0; i < workers; i++) {
            if (speeds[i] != least)
                continue;
            int64_t one = (seen + 1) * given / slowest - seen * given / slowest;
            dealt[i] += one;
            speeds[i] += one * speed;
            seen++;
        }
        cores -= given;
    }
}

/* Gives each worker a run of neighbours among the fast cores, or among the slow ones. */
static void divide_kind(const worker_places *self, const machine *host, bool is_slow,
                        int64_t *speeds) {
    int64_t *dealt = must_allocate((size_t)self->count, sizeof *dealt);
    int64_t cores = 0;
    for (int i = 0; i < host->core_count; i++)
        cores += host->cores[i].is_slow == is_slow;
    deal(cores, is_slow ? SLOW_SPEED : FAST_SPEED, self->count, speeds, dealt);
    for (int i = 0, worker = 0; i < host->core_count; i++) {
        if (host->cores[i].is_slow != is_slow)
            continue;
        while (dealt[worker] == 0)
            worker++;
        dealt[worker]--;
        add_core(&self->items[worker], &host->cores[i]);
    }
    free(dealt);
}

static void divide_cores(const worker_places *self, const machine *host) {
    int64_t *speeds = must_allocate((size_t)self->count, sizeof *speeds);
    divide_kind(self, host, false, speeds);
    divide_kind(self, host, true, speeds);
    free(speeds);
}

static bool has_cpu_for_each_thread(const worker_places *self, int64_t threads) {
    for (int64_t i = 0; i < self->count; i++)
        if (hwloc_bitmap_weight(self->items[i].cpus) < threads)
            return false;
    return true;
}

/* ---- Workers that share cores ---- */

/* Where the run of cores ends that have the same memory as `first`. */
static int end_of_node(const machine *host, int first) {
    int end = first + 1;
    while (end < host->core_count &&
           hwloc_bitmap_isequal(host->cores[end].memory, host->cores[first].memory))
        end++;
    return end;
}

static bool fills_nodes_evenly(const machine *host, int64_t workers) {
    for (int first = 0; first < host->core_count; first = end_of_node(host, first))
        if (first * workers % host->core_count != 0)
            return false;
    return true;
}

/* The kernel's scheduler shares cores better than a binding can. */
static void share_cores(const worker_places *self, const machine *host) {
    int all = host->core_count;
    bool is_by_node = fills_nodes_evenly(host, self->count);
    for (int first = 0, end; first < all; first = end) {
        end = is_by_node ? end_of_node(host, first) : all;
        for (int64_t worker = first * self->count / all; worker < end * self->count / all; worker++)
            for (int core = first; core < end; core++)
                add_core(&self->items[worker], &host->cores[core]);
    }
}

/* ---- Placing ---- */

static worker_places make_empty(int64_t workers) {
    worker_places self = {.items = must_allocate((size_t)workers, sizeof *self.items),
                          .count = workers};
    for (worker_place *each = self.items; each < self.items + workers; each++)
        *each = (worker_place){.cpus = must(hwloc_bitmap_alloc()),
                               .memory = must(hwloc_bitmap_alloc())};
    return self;
}

/* The workers find this out by themselves, in runtime/cpus.c. */
static int64_t count_threads(const machine *host, int64_t workers, double cores) {
    return (int64_t)fmax(fmin(cores, host->quota / (double)workers), 1);
}

worker_places places_make(const machine *host, int64_t workers, int64_t threads) {
    worker_places self = make_empty(workers);
    if (workers <= host->core_count)
        divide_cores(&self, host);
    bool is_crowded = !has_cpu_for_each_thread(&self, max_i64(threads, 1));
    if (is_crowded) {
        places_destroy(&self);
        self = make_empty(workers);
        share_cores(&self, host);
    }
    for (worker_place *each = self.items; each < self.items + workers; each++)
        each->threads =
            threads > 0 ? threads : count_threads(host, workers, is_crowded ? 1 : each->cores);
    return self;
}

void places_destroy(worker_places *self) {
    for (int64_t i = 0; i < self->count; i++) {
        hwloc_bitmap_free(self->items[i].cpus);
        hwloc_bitmap_free(self->items[i].memory);
    }
    free(self->items);
    *self = (worker_places){0};
}

/* ---- How many workers ---- */

static int64_t count_usable_cores(const machine *host) {
    return count_threads(host, 1, host->core_count);
}

/* Under a quota, the workers are fewer in proportion. */
int64_t places_most_workers(const machine *host, int64_t threads) {
    int64_t usable = count_usable_cores(host);
    if (threads > 0)
        return max_i64(usable / threads, 1);
    int64_t in_domain = divide_up(host->core_count, (int64_t)host->domain_count * MOST_CORES_EACH);
    return divide_up(host->domain_count * in_domain * usable, host->core_count);
}

static bool is_within_node(const machine *host, const worker_place *place) {
    for (int first = 0; first < host->core_count; first = end_of_node(host, first))
        if (hwloc_bitmap_isequal(place->memory, host->cores[first].memory))
            return true;
    return false;
}

bool places_straddle_nodes(const machine *host, int64_t workers) {
    worker_places made = places_make(host, workers, 0);
    bool straddles = false;
    for (int64_t i = 0; i < workers; i++)
        straddles |= !is_within_node(host, &made.items[i]);
    places_destroy(&made);
    return straddles;
}

bool places_is_even(const machine *host, int64_t workers) {
    int64_t usable = count_usable_cores(host);
    return (double)(usable % workers) <= MOST_UNEVEN * (double)usable;
}
