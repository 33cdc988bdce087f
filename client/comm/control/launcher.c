/* Reads the rank, world size and job name from the variables of torchrun, Open MPI, MPICH, Slurm
 * and Kubernetes. */
#include "comm/control/launcher.h"

#include <string.h>

#include "common/wire/wire.h"
#include "runtime/context.h"
#include "runtime/environment.h"

typedef struct convention {
    const char *name;
    const char *rank;
    const char *world_size; /* NULL if the launcher has no such variable, as for the fields below */
    const char *job_prefix;
    const char *job;
    const char *job_part;
} convention;

/* Launchers that are run under others come first. */
static const convention CONVENTIONS[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "torchrun", "TORCHELASTIC_RUN_ID"},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "mpi", "OMPI_MCA_ess_base_jobid"},
    {"MPICH", "PMI_RANK", "PMI_SIZE"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "slurm", "SLURM_JOB_ID", "SLURM_STEP_ID"},
    {"Kubernetes", "JOB_COMPLETION_INDEX"},
};

static bool have_one_value(const char *variable, const char *other) {
    const char *values[] = {environment_text(variable), environment_text(other)};
    return values[0] && values[1] && strcmp(values[0], values[1]) == 0;
}

/* A Slurm batch script has a rank without srun, and is one process. With --mpi=pmi2, srun sets
 * MPICH's variables beside its own. */
static bool applies(const convention *known) {
    if (strcmp(known->name, "MPICH") == 0 && have_one_value(known->rank, "SLURM_PROCID") &&
        have_one_value(known->world_size, "SLURM_STEP_NUM_TASKS"))
        return false;
    return environment_text(known->rank) &&
           (strcmp(known->name, "srun") != 0 || environment_text(known->world_size));
}

static phrase name_job(const convention *known) {
    const char *id = known->job ? environment_text(known->job) : NULL;
    const char *part = known->job_part ? environment_text(known->job_part) : NULL;
    if (!id || strcmp(id, "none") == 0) /* torchrun's default, which tells no job from another */
        return (phrase){""};
    phrase name =
        phrase_format("%s-%s%s%s", known->job_prefix, id, part ? "." : "", part ? part : "");
    text_make_printable(name.text, strlen(name.text), "");
    return name;
}

bool launcher_find(hp_ctx *c, launcher *out) {
    *out = (launcher){0};
    for (const convention *known = CONVENTIONS; known < CONVENTIONS + COUNT_OF(CONVENTIONS);
         known++) {
        if (!applies(known))
            continue;
        *out =
            (launcher){.name = known->name, .rank_variable = known->rank, .job = name_job(known)};
        return environment_integer(c, known->rank, 0, WIRE_MAX_WORLD_SIZE - 1, &out->rank) &&
               (!known->world_size || environment_integer(c, known->world_size, 1,
                                                          WIRE_MAX_WORLD_SIZE, &out->world_size));
    }
    return true;
}
