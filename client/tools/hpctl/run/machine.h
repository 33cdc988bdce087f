/* The cores that a launch may use, as hwloc finds them. With HWLOC_SYNTHETIC or HWLOC_XMLFILE in
 * the environment they are those of a made-up machine. */
#pragma once

#include <hwloc.h>

#include "common/failure.h"

typedef struct machine_core {
    hwloc_const_cpuset_t cpus;    /* its hyperthreads */
    hwloc_const_nodeset_t memory; /* the NUMA nodes that are local to it */
    bool is_slow;                 /* an efficiency core, beside faster ones */
} machine_core;

typedef struct machine {
    hwloc_topology_t topology;
    bool is_made_up;
    machine_core *cores; /* in the topology's order, so that neighbours share the most */
    int core_count;
    int domain_count; /* the groups of fast cores that share an L3 cache and a NUMA node */
    double quota;     /* what the cgroups allow, in CPUs; infinite without a limit */
} machine;

/* Finds what the caller's affinity and cgroups allow. machine_destroy follows even after an
 * error. */
bool machine_discover(machine *self, failure *why);
void machine_destroy(machine *self);
