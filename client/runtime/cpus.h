/* The CPUs that a worker may use, which decide how many threads it runs. */
#pragma once

#include <stdint.h>

typedef struct cpu_limits {
    int64_t allowed;   /* CPUs in the affinity mask, or HP_CORES if that is fewer */
    uint64_t set_hash; /* of the affinity mask */
    double quota;      /* what the cgroups allow, in CPUs; infinite without a limit */
} cpu_limits;

/* The limits of the calling process. */
cpu_limits cpus_discover(void);

/* How many threads one of `on_host` workers gets, of which `on_same_cpus` have its affinity. */
int64_t cpus_share(cpu_limits limits, int64_t on_host, int64_t on_same_cpus);
