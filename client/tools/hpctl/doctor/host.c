/* Checks this host by trying the library out in other processes, so that hpctl itself needs no
 * BLAS. */
#include "hpctl/doctor/host.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/failure.h"
#include "hpctl/support/sibling.h"

/* The environment of the trials, which are no part of any job that the user is set up for. */
static const char *const ALONE[] = {"HP_DAEMON",      "HP_JOB",   "HP_RANK",      "HP_WORLD_SIZE=1",
                                    "HP_MIN_WORKERS", "HP_ROUTE", "HP_INTERFACE", "HP_LOG",
                                    "HP_TIMEOUT=20",  NULL};

static const char *first_line(char *output) {
    output[strcspn(output, "\n")] = '\0';
    return output;
}

static void check_threads(checkup *self, long threads) {
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    const char *chosen = getenv("HP_THREADS");
    if (threads == cpus)
        checkup_note(self, "threads", HEALTH_GOOD, "%ld, which this host's workers will share",
                     threads);
    else if (chosen && *chosen)
        checkup_note(self, "threads", threads > cpus ? HEALTH_POOR : HEALTH_GOOD,
                     "%ld for each worker (HP_THREADS), on %ld CPUs%s", threads, cpus,
                     threads > cpus ? "; lower or unset it" : "");
    else
        checkup_note(
            self, "threads", HEALTH_POOR,
            "%ld of this host's %ld CPUs may be used; if that is not meant, widen the affinity "
            "(taskset, mpirun --bind-to none, srun -c) or the cgroup's quota",
            threads, cpus);
}

static void check_kernels(checkup *self, char *hpbench) {
    failure output;
    int status = sibling_run((char *[]){hpbench, "host", "--json", NULL}, ALONE, output.text,
                             sizeof output.text);
    const char *start = strchr(output.text, '{');
    json_t *facts = status == 0 && start ? json_loads(start, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    const char *kernels;
    const char *warning;
    double gflops;
    int threads;
    if (json_unpack(facts, "{ss ss sF si}", "kernels", &kernels, "warning", &warning, "gflops",
                    &gflops, "threads", &threads) == 0) {
        checkup_note(self, "BLAS", *warning ? HEALTH_POOR : HEALTH_GOOD, "%s, at %.0f GFLOP/s%s%s",
                     kernels, gflops, *warning ? "; " : "", warning);
        check_threads(self, threads);
    } else {
        checkup_note(self, "BLAS", HEALTH_BROKEN, "%s", first_line(output.text));
    }
    json_decref(facts);
}

static void check_shared_memory(checkup *self, char *hpbench) {
    char *hpctl = sibling_path("hpctl");
    char *argv[] = {hpctl,   "run",       "-n", "2",        "--route", "shm", "--",
                    hpbench, "allreduce", "1M", "--rounds", "1",       NULL};
    failure output;
    if (sibling_run(argv, ALONE, output.text, sizeof output.text) == 0)
        checkup_note(self, "shared memory", HEALTH_GOOD, "two workers have summed over it");
    else
        checkup_note(
            self, "shared memory", HEALTH_POOR,
            "two workers could not use it, so they would take TCP; it needs memfd_create, abstract "
            "Unix sockets, and room under ulimit -f and -v. The trial said: %s",
            first_line(output.text));
    free(hpctl);
}

void doctor_check_host(checkup *self) {
    char *hpbench = sibling_path("hpbench");
    check_kernels(self, hpbench);
    check_shared_memory(self, hpbench);
    free(hpbench);
}
