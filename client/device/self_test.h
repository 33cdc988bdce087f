/* The test that a GPU has to pass when it is opened. */
#pragma once

#include "device/gpu.h"

/* Compares the device's basic operations with the host's, bit for bit, and records an error that
 * names the first difference. All of our arithmetic is built from those. */
bool gpu_self_test(hp_ctx *c, gpu *g);
