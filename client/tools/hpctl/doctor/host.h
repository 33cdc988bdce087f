/* The checks of `hpctl doctor` that need only this host. */
#pragma once

#include "hpctl/doctor/checkup.h"

/* Checks BLAS, threads, GPUs and shared memory, by trying them out with hpbench. */
void doctor_check_host(checkup *self);
