/* How many threads a worker should run. */
#pragma once

#include <stdint.h>

typedef struct cpu_limits {
    int64_t allowed;   /* CPUs in the affinity mask */
    uint64_t set_hash; /* of that mask */
    double quota;      /* CPUs' worth of time that the cgroups allow; infinite without a limit */
} cpu_limits;

cpu_limits cpus_discover(void);

/* The share of one of `on_host` workers, of which `on_same_cpus` have its affinity. */
int64_t cpus_share(cpu_limits limits, int64_t on_host, int64_t on_same_cpus);
