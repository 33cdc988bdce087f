/* The CPU and memory limits that the process's control groups (cgroups) set, in version 1 or 2. */
#pragma once

#include <stdint.h>

/* Where the cgroup files are. Tests give files of their own. */
typedef struct cgroup_files {
    const char *membership;
    const char *mount;
} cgroup_files;

#define CGROUP_FILES ((cgroup_files){"/proc/self/cgroup", "/sys/fs/cgroup"})

/* The tightest limit among the process's groups and their parents. */
typedef struct cgroup_limit {
    double amount;  /* infinite if there is none */
    uint64_t group; /* the same for all processes of a host that this limit binds together */
} cgroup_limit;

/* The CPU quota, as a number of CPUs. */
cgroup_limit cgroup_cpu_quota(cgroup_files files);

/* The memory, in bytes, at which the process is killed or throttled. */
cgroup_limit cgroup_memory_limit(cgroup_files files);
