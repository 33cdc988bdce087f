/* Reads the CPU affinity and the cgroup quota, and divides them among a host's workers. */
#include "runtime/cpus.h"

#include <math.h>
#include <sched.h>
#include <stdbool.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/macros.h"
#include "common/system/cgroup.h"
#include "common/text/text.h"
#include "runtime/environment.h"

enum { CPU_SETS = 8 }; /* of 1,024 CPUs each */

/* Two threads gain little on one core, as the kernels keep its vector units busy with one. The
 * launcher knows the cores, and the mask has only their hyperthreads. */
static int64_t limit_to_cores(int64_t cpus) {
    const char *given = environment_text("HP_CORES");
    int64_t cores;
    return given && text_to_integer(given, &cores) && cores > 0 ? min_i64(cpus, cores) : cpus;
}

cpu_limits cpus_discover(void) {
    cpu_set_t mask[CPU_SETS] = {0};
    bool known = sched_getaffinity(0, sizeof mask, mask) == 0;
    return (cpu_limits){
        .allowed =
            limit_to_cores(known ? CPU_COUNT_S(sizeof mask, mask) : sysconf(_SC_NPROCESSORS_ONLN)),
        .set_hash = XXH3_64bits(mask, sizeof mask),
        .quota = cgroup_cpu_quota(CGROUP_FILES).amount,
    };
}

int64_t cpus_share(cpu_limits limits, int64_t on_host, int64_t on_same_cpus) {
    double share =
        fmin((double)limits.allowed / (double)on_same_cpus, limits.quota / (double)on_host);
    return share >= 1 ? (int64_t)share : 1;
}
