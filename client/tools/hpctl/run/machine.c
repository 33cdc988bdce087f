/* Reads the topology with hwloc, and lists its cores. */
#include "hpctl/run/machine.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "common/system/cgroup.h"

#define PLUGINS_VARIABLE "HWLOC_PLUGINS_PATH"

/* Like cores differ by a few percent in their highest clock, for which hwloc makes them kinds of
 * their own. An efficiency core is below this share of the best. */
static const double SLOW_SHARE = 0.85;

/* What hwloc knows of a kind of core. */
typedef struct core_kind {
    int efficiency; /* its rank from the slowest, or -1 */
    bool is_atom;   /* Intel's E-core */
    double clock;   /* these two are 0 if unknown */
    double capacity;
} core_kind;

static core_kind read_kind(hwloc_topology_t topology, int index) {
    core_kind kind = {.efficiency = -1};
    unsigned count = 0;
    struct hwloc_info_s *infos = NULL;
    if (index >= 0)
        hwloc_cpukinds_get_info(topology, (unsigned)index, NULL, &kind.efficiency, &count, &infos,
                                0);
    for (unsigned i = 0; i < count; i++) {
        if (strcmp(infos[i].name, "CoreType") == 0)
            kind.is_atom = strcmp(infos[i].value, "IntelAtom") == 0;
        else if (strcmp(infos[i].name, "FrequencyMaxMHz") == 0)
            kind.clock = strtod(infos[i].value, NULL);
        else if (strcmp(infos[i].name, "LinuxCapacity") == 0)
            kind.capacity = strtod(infos[i].value, NULL);
    }
    return kind;
}

static bool is_slow(hwloc_topology_t topology, hwloc_const_cpuset_t cpus) {
    core_kind own = read_kind(topology, hwloc_cpukinds_get_by_cpuset(topology, cpus, 0));
    core_kind best = read_kind(topology, hwloc_cpukinds_get_nr(topology, 0) - 1);
    if (own.efficiency < 0 || own.efficiency == best.efficiency)
        return false;
    bool has_only_rank = own.clock == 0 && own.capacity == 0;
    return has_only_rank || own.is_atom != best.is_atom || own.clock < SLOW_SHARE * best.clock ||
           own.capacity < SLOW_SHARE * best.capacity;
}

static bool share_domain(hwloc_topology_t topology, hwloc_obj_t one, hwloc_obj_t other) {
    return hwloc_bitmap_isequal(one->nodeset, other->nodeset) &&
           hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_L3CACHE, one) ==
               hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_L3CACHE, other);
}

/* Where the system tells of no cores, each CPU counts as one. */
static void list_cores(machine *self) {
    hwloc_topology_t topology = self->topology;
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    self->cores = must_allocate(hwloc_get_nbobjs_by_depth(topology, depth), sizeof *self->cores);
    hwloc_obj_t last_fast = NULL;
    for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_by_depth(topology, depth, core));) {
        if (hwloc_bitmap_iszero(core->cpuset))
            continue; /* it is forbidden, and is listed only for its memory */
        machine_core *added = &self->cores[self->core_count++];
        *added = (machine_core){.cpus = core->cpuset,
                                .memory = core->nodeset,
                                .is_slow = is_slow(topology, core->cpuset)};
        if (added->is_slow)
            continue;
        self->domain_count += !last_fast || !share_domain(topology, last_fast, core);
        last_fast = core;
    }
}

/* hwloc leaves out what a cpuset cgroup forbids, but not what the affinity does. */
static bool restrict_to_affinity(hwloc_topology_t topology) {
    hwloc_cpuset_t allowed = must(hwloc_bitmap_alloc());
    bool is_done = hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0 &&
                   hwloc_topology_restrict(topology, allowed, 0) == 0;
    hwloc_bitmap_free(allowed);
    return is_done;
}

/* hwloc's plugins find devices, and would load OpenCL and X11 for that. */
static bool init_without_plugins(hwloc_topology_t *topology) {
    bool is_own = getenv(PLUGINS_VARIABLE) == NULL;
    setenv(PLUGINS_VARIABLE, "", false);
    bool is_done = hwloc_topology_init(topology) == 0;
    if (is_own)
        unsetenv(PLUGINS_VARIABLE);
    return is_done;
}

/* Without the flag hwloc would visit every CPU, and on a busy machine wait for its turn on each. */
static bool load_topology(machine *self) {
    if (!init_without_plugins(&self->topology) ||
        hwloc_topology_set_flags(self->topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) != 0 ||
        hwloc_topology_load(self->topology) != 0)
        return false;
    self->is_made_up = !hwloc_topology_is_thissystem(self->topology);
    return self->is_made_up || restrict_to_affinity(self->topology);
}

bool machine_discover(machine *self, failure *why) {
    *self = (machine){0};
    if (!load_topology(self))
        return FAIL(why,
                    "hwloc cannot read this machine's cores: %s; give -n a number, and --no-bind",
                    strerror(errno));
    self->quota = self->is_made_up ? INFINITY : cgroup_cpu_quota(CGROUP_FILES).amount;
    list_cores(self);
    return true;
}

void machine_destroy(machine *self) {
    free(self->cores);
    if (self->topology)
        hwloc_topology_destroy(self->topology);
    *self = (machine){0};
}
