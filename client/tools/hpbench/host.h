/* `hpbench host`: what one worker would compute with here, and how fast it multiplies matrices. */
#pragma once

#include <stdbool.h>

/* Prints the kernels, the threads and the GFLOP/s, and gives the exit status. */
int host_describe(bool as_json);
