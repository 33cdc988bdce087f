/* Where a launch's workers run, and how many of them suit a machine.
 *
 * A launch always divides all the cores that it may use, evenly, even if its workers will not keep
 * them busy. So launches need not know of each other: where several share a machine, every core has
 * as much to do as any other. Memory needs no binding, as Linux takes it from the node that first
 * touches it. */
#pragma once

#include <stdint.h>

#include "hpctl/run/machine.h"

typedef struct worker_place {
    hwloc_cpuset_t cpus;
    hwloc_nodeset_t memory;
    int cores;
    int64_t threads; /* that a worker of the library will run there */
} worker_place;

typedef struct worker_places {
    worker_place *items; /* for each worker, in the order of the ranks */
    int64_t count;
} worker_places;

/* `threads` are those that each worker has been told to run, or 0. If some worker would have fewer
 * CPUs of its own than that, or none, they share those of a NUMA node, or all. */
worker_places places_make(const machine *host, int64_t workers, int64_t threads);
void places_destroy(worker_places *self);

/* The most workers that suit the machine: one for each domain, or more if that would have over 16
 * cores. */
int64_t places_most_workers(const machine *host, int64_t threads);

/* Whether one of so many workers would have cores of several NUMA nodes. */
bool places_straddle_nodes(const machine *host, int64_t workers);

/* Whether so many workers can have nearly equal shares. A step waits for the smallest. */
bool places_is_even(const machine *host, int64_t workers);
