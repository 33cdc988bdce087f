/* simulate: drives hpd's core and the workers' sessions through seeded schedules of faults. */
#include <inttypes.h>
#include <stdio.h>

#include "common/program/flags.h"
#include "world.h"

int main(int argc, char **argv) {
    int64_t first = 0;
    int64_t count = 100000;
    bool is_verbose = false;
    const flag flags[] = {
        FLAG("first", "SEED", "of the first schedule (0)", .integer = &first, .maximum = INT32_MAX),
        FLAG("count", "N", "of schedules (100000)", .integer = &count, .minimum = 1,
             .maximum = INT32_MAX),
        FLAG("verbose", NULL, "tell what happens in each", .on = &is_verbose),
    };
    flags_parse(&(command_line){.usage = "[OPTIONS]",
                                .about = "Checks the rules of recovery under faults.",
                                .flags = flags,
                                .flag_count = COUNT_OF(flags)},
                argc, argv);
    int64_t faults = 0;
    int64_t finished = 0;
    for (int64_t seed = first; seed < first + count; seed++) {
        bool has_finished;
        faults += world_run((uint64_t)seed, is_verbose, &has_finished);
        finished += has_finished;
    }
    printf("%" PRId64 " schedules with %" PRId64 " faults kept every rule; in %" PRId64
           " the job finished, and in the rest it had reason to fail\n",
           count, faults, finished);
    return 0;
}
