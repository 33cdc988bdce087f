/* Which of a host's GPUs is this process's own. */
#pragma once

#include "device/driver.h"
#include "hp/base.h"

/* The index that the driver's name stands for without one: the process's rank among its launcher's
 * on this host, modulo the number of devices. 0 without a launcher or a device, and after an
 * error. */
int64_t local_rank_device_index(hp_ctx *c, const gpu_driver *driver);
