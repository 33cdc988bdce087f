/* `hpbench host`: what one worker would compute with here, and how fast it multiplies matrices. */
#pragma once

#include <stdbool.h>

/* Gives the exit status. */
int host_describe(bool as_json);
