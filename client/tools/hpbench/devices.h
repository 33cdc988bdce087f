/* `hpbench devices`: the GPUs of this host. */
#pragma once

#include <stdbool.h>

/* Prints a line for each GPU, with its model and memory or the reason that it cannot be used. Gives
 * the exit status, which is a failure only if the device that HP_DEVICE names cannot be used. */
int devices_describe(bool as_json);
