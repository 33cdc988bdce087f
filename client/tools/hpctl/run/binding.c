/* Turns a placement into CPU masks, and into words. */
#include "hpctl/run/binding.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "hpctl/query/table.h"
#include "hpctl/run/devices.h"

/* A made-up machine's CPUs are not those that the workers would get. */
cpu_binding binding_of(const machine *host, const worker_place *place) {
    if (host->is_made_up)
        return (cpu_binding){0};
    int count = hwloc_bitmap_last(place->cpus) + 1;
    cpu_binding made = {.mask = must_allocate(1, CPU_ALLOC_SIZE(count)),
                        .bytes = CPU_ALLOC_SIZE(count)};
    for (int cpu = 0; cpu < count; cpu++)
        if (hwloc_bitmap_isset(place->cpus, (unsigned)cpu))
            CPU_SET_S((size_t)cpu, made.bytes, made.mask);
    return made;
}

static const char *plural(int64_t count) {
    return count == 1 ? "" : "s";
}

void binding_report_count(const machine *host, const worker_places *places, const char *reason) {
    int64_t threads = INT64_MAX;
    for (int64_t i = 0; i < places->count; i++)
        threads = min_i64(threads, places->items[i].threads);
    log_line(
        LOG_LEVEL_INFO, "-n auto: %" PRId64 " worker%s of %" PRId64 " thread%s on %d core%s%s%s%s",
        places->count, plural(places->count), threads, plural(threads), host->core_count,
        plural(host->core_count),
        host->quota < host->core_count ? phrase_format(" with a quota of %g CPUs", host->quota).text
                                       : "",
        *reason ? ", " : "", reason);
}

static void add_list(table *rows, hwloc_const_bitmap_t members) {
    char *text = NULL;
    hwloc_bitmap_list_asprintf(&text, members);
    table_add(rows, "%s", (char *)must(text));
    free(text);
}

void binding_print(const machine *host, const worker_places *places, const list *devices) {
    table rows = table_start(devices->count > 0 ? "WORKER THREADS CORES NODES CPUS DEVICE"
                                                : "WORKER THREADS CORES NODES CPUS");
    for (int64_t i = 0; i < places->count; i++) {
        const worker_place *each = &places->items[i];
        table_add(&rows, "%" PRId64, i);
        table_add(&rows, "%" PRId64, each->threads);
        table_add(&rows, "%d", each->cores);
        add_list(&rows, each->memory);
        add_list(&rows, each->cpus);
        if (devices->count > 0)
            table_add(&rows, "%s", devices_assign(devices, i));
    }
    if (host->is_made_up)
        table_set_footer(&rows, "The machine is made up, so no worker would be bound.");
    table_finish(&rows);
}
