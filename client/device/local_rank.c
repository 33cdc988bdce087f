/* Reads the local rank from the variables of hpctl, torchrun, Open MPI, MPICH and Slurm. */
#include "device/local_rank.h"

#include <limits.h>

#include "runtime/environment.h"

/* Launchers that are run under others come first. */
static const char *const VARIABLES[] = {"HP_LOCAL_RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                        "MPI_LOCALRANKID", "SLURM_LOCALID"};

int64_t local_rank_device_index(hp_ctx *c, const gpu_driver *driver) {
    int64_t rank = -1;
    for (size_t i = 0; i < COUNT_OF(VARIABLES) && rank < 0; i++)
        if (!environment_integer(c, VARIABLES[i], 0, INT_MAX, &rank))
            return 0;
    int count = 0;
    failure why; /* opening the device reports that */
    return rank > 0 && driver->count(&count, &why) && count > 0 ? rank % count : 0;
}
