/* Checks this host by trying the library out in other processes, so that hpctl itself needs no
 * BLAS. */
#include "hpctl/doctor/host.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/failure.h"
#include "common/text/text.h"
#include "hpctl/support/sibling.h"

enum { DEVICE_LIST_SIZE = 1 << 15 };

/* The environment of the trials, which are no part of any job that the user is set up for. */
static const char *const ALONE[] = {
    "HP_DAEMON", "HP_JOB",       "HP_RANK", "HP_WORLD_SIZE=1", "HP_MIN_WORKERS",
    "HP_ROUTE",  "HP_INTERFACE", "HP_LOG",  "HP_TIMEOUT=20",   "HP_DEVICE_FALLBACK",
    NULL};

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

/* Notes a line of `hpbench devices --json`. False for any other line. */
static bool note_device(checkup *self, const char *line) {
    json_t *facts = json_loads(line, 0, NULL);
    const char *name;
    const char *model = "";
    const char *error = NULL;
    json_int_t memory = 0;
    bool is_device = json_unpack(facts, "{ss s?s s?I s?s}", "device", &name, "model", &model,
                                 "memory", &memory, "error", &error) == 0;
    if (is_device && error)
        checkup_note(self, "device", HEALTH_POOR, "%s cannot be used: %s", name, error);
    else if (is_device)
        checkup_note(self, "device", HEALTH_GOOD, "%s is %s, with %s, and gives the CPU's bits",
                     name, model, phrase_bytes((double)memory).text);
    json_decref(facts);
    return is_device;
}

static const char *without_program(const char *line) {
    static const char PREFIX[] = "hpbench: ";
    return strncmp(line, PREFIX, strlen(PREFIX)) == 0 ? line + strlen(PREFIX) : line;
}

/* A GPU that does not work is a problem only for a user who has chosen it. */
static void check_devices(checkup *self, char *hpbench) {
    static char output[DEVICE_LIST_SIZE];
    int status =
        sibling_run((char *[]){hpbench, "devices", "--json", NULL}, ALONE, output, sizeof output);
    const char *complaint = "the trial crashed";
    bool has_any = false;
    char *rest = output;
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (note_device(self, line))
            has_any = true;
        else if (*line)
            complaint = without_program(line);
    }
    const char *chosen = getenv("HP_DEVICE");
    if (status != 0 && chosen && *chosen && strcmp(chosen, "cpu") != 0)
        checkup_note(self, "device", HEALTH_BROKEN,
                     "HP_DEVICE=%s does not work, so mend or unset it: %s", chosen, complaint);
    else if (status != 0)
        checkup_note(self, "device", HEALTH_POOR,
                     "the GPUs could not be listed, so train on the CPU or mend their driver: %s",
                     complaint);
    else if (!has_any)
        checkup_note(self, "device", HEALTH_GOOD, "the CPU, as neither CUDA nor OpenCL has one");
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
    check_devices(self, hpbench);
    check_shared_memory(self, hpbench);
    free(hpbench);
}
