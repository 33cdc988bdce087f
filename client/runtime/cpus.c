/* Reads the CPU affinity and the cgroup quota. */
#include "runtime/cpus.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/text.h"

enum { CPU_SETS = 8 }; /* of 1,024 CPUs each */

/* Reads up to two numbers. What is missing or is a word, such as "max", becomes 0. */
static void read_numbers(const char *folder, const char *name, double numbers[2]) {
    char path[PATH_MAX] = "";
    char line[PHRASE_SIZE] = "";
    text_append(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    char *rest;
    numbers[0] = (double)strtoll(line, &rest, 10);
    numbers[1] = (double)strtoll(rest, NULL, 10);
}

static double quota_of(const char *folder) {
    double limit[2]; /* time, and its period */
    read_numbers(folder, "cpu.max", limit);
    if (limit[0] <= 0) {
        double period[2];
        read_numbers(folder, "cpu.cfs_quota_us", limit);
        read_numbers(folder, "cpu.cfs_period_us", period);
        limit[1] = period[0];
    }
    return limit[0] > 0 && limit[1] > 0 ? limit[0] / limit[1] : INFINITY;
}

/* A container sees its own cgroup at the mount, so folders on the way may be missing. */
static double tightest_quota(const char *mount, const char *controllers, const char *group) {
    char folder[PATH_MAX] = "";
    text_append(folder, sizeof folder, "%s/%s", mount, controllers);
    size_t root_length = strlen(folder);
    text_append(folder, sizeof folder, "%s", group);
    double quota = quota_of(folder);
    for (char *slash; (slash = strrchr(folder + root_length, '/'));) {
        *slash = '\0';
        quota = fmin(quota, quota_of(folder));
    }
    return quota;
}

double cpus_read_quota(const char *membership, const char *mount) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return INFINITY;
    double quota = INFINITY;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        /* "4:cpu,cpuacct:/group" in version 1, and "0::/group" in version 2 */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (group && (*controllers == '\0' || strstr(controllers, "cpu")))
            quota = fmin(quota, tightest_quota(mount, controllers, group));
    }
    fclose(file);
    return quota;
}

cpu_limits cpus_discover(void) {
    cpu_set_t mask[CPU_SETS] = {0};
    bool known = sched_getaffinity(0, sizeof mask, mask) == 0;
    return (cpu_limits){
        .allowed = known ? CPU_COUNT_S(sizeof mask, mask) : sysconf(_SC_NPROCESSORS_ONLN),
        .set_hash = XXH3_64bits(mask, sizeof mask),
        .quota = cpus_read_quota("/proc/self/cgroup", "/sys/fs/cgroup"),
    };
}

int64_t cpus_share(cpu_limits limits, int64_t on_host, int64_t on_same_cpus) {
    double share =
        fmin((double)limits.allowed / (double)on_same_cpus, limits.quota / (double)on_host);
    return share >= 1 ? (int64_t)share : 1;
}
