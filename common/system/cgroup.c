/* Walks from each of the process's cgroups up to its root, reading one limit. */
#include "common/system/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/text/text.h"

typedef double limit_reader(const char *folder);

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

static double read_cpu_quota(const char *folder) {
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

/* Past memory.high a process is not killed, but slowed almost to a halt. */
static double read_memory_limit(const char *folder) {
    static const char *const FILES[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    double tightest = INFINITY;
    for (size_t i = 0; i < COUNT_OF(FILES); i++) {
        double limit[2];
        read_numbers(folder, FILES[i], limit);
        if (limit[0] > 0)
            tightest = fmin(tightest, limit[0]);
    }
    return tightest;
}

/* Of two equal limits the outer one binds more processes. */
static void tighten(cgroup_limit *limit, const char *folder, limit_reader *read_limit) {
    double amount = read_limit(folder);
    struct stat status;
    if (isfinite(amount) && amount <= limit->amount && stat(folder, &status) == 0)
        *limit = (cgroup_limit){.amount = amount, .group = status.st_ino};
}

static cgroup_limit find_tightest(cgroup_files files, const char *controller,
                                  limit_reader *read_limit) {
    cgroup_limit limit = {.amount = INFINITY};
    FILE *file = fopen(files.membership, "re");
    if (!file)
        return limit;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        /* "4:cpu,cpuacct:/group" in version 1, and "0::/group" in version 2 */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (!group || (*controllers != '\0' && !strstr(controllers, controller)))
            continue;
        char folder[PATH_MAX] = "";
        text_append(folder, sizeof folder, "%s/%s", files.mount, controllers);
        size_t root_length = strlen(folder);
        text_append(folder, sizeof folder, "%s", group);
        /* A container sees its own cgroup at the mount, so folders on the way may be missing. */
        tighten(&limit, folder, read_limit);
        for (char *slash; (slash = strrchr(folder + root_length, '/'));) {
            *slash = '\0';
            tighten(&limit, folder, read_limit);
        }
    }
    fclose(file);
    return limit;
}

cgroup_limit cgroup_cpu_quota(cgroup_files files) {
    return find_tightest(files, "cpu", read_cpu_quota);
}

cgroup_limit cgroup_memory_limit(cgroup_files files) {
    return find_tightest(files, "memory", read_memory_limit);
}
