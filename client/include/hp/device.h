/* Devices: moving tensors and modules to GPUs, and asking about those.
 *
 * A device is named "cpu", "meta", "cuda:N" or "opencl:N", and NULL stands for the context's own.
 * Without ":N" the number is the process's local rank modulo the count of devices, which is 0
 * without a launcher. A GPU's driver is loaded when it is first named.
 *
 * An op runs where its inputs are, which must be one device, but for numbers and other tensors
 * without dimensions on the CPU. Every device gives the same bits. Ops on a GPU are queued, and the
 * host waits only when it reads a result.
 *
 * Parameters, hp_tensor_from and ops without inputs go to the default device. That is the context's
 * own; but in a module's forward it is the first input's, if that is a GPU, and in a custom op that
 * of its inputs. */
#pragma once

#include "hp/module.h"

typedef struct hp_device_info {
    uint64_t size;
    const char *name;     /* in full, as in "cuda:0"; the texts last as long as the context */
    const char *model;    /* as its driver calls it */
    int64_t memory_bytes; /* all that it has */
} hp_device_info;

typedef struct hp_device_statistics {
    uint64_t size;
    int64_t bytes; /* in use now by this context */
    int64_t peak_bytes;
    int64_t reserved_bytes; /* taken from the driver, which includes what is cached for later use */
    int64_t waits;          /* times that the host has waited for the device */
    int64_t host_ops;       /* ops that had no kernel for it, and ran on copies in host memory */
} hp_device_statistics;

/* The full name of the context's own device, which lasts as long as the context. */
HP_API const char *hp_ctx_device(hp_ctx *c);

/* How many devices of a `kind`, "cuda" or "opencl", this machine has; 0 without that driver. */
HP_API int64_t hp_device_count(hp_ctx *c, const char *kind);

/* Opens a GPU, and fills *info. It fails if the GPU is absent or cannot give the CPU's bits. Of
 * another device it gives only the name. */
HP_API hp_status hp_device_describe(hp_ctx *c, const char *device, hp_device_info *info);

/* Fills *usage with a GPU's memory and counters; with zeros for another device. hp_ctx_reset_peak
 * lowers the peak. */
HP_API hp_status hp_device_usage(hp_ctx *c, const char *device, hp_device_statistics *usage);

/* Waits until a device has done all that is queued. Only timings need this. */
HP_API hp_status hp_device_synchronize(hp_ctx *c, const char *device);

/* As Tensor.to: `x` if it is on `device`, and otherwise a copy there, whose gradient flows back. A
 * tensor on meta stays there. */
HP_API hp_tensor hp_to(hp_ctx *c, hp_tensor x, const char *device);

/* Moves the parameters and buffers at and below `m` to `device`, with their values and gradients.
 * Each stays the same tensor. Do it before a trainer or an optimizer is made for them. */
HP_API hp_status hp_module_to(hp_ctx *c, hp_module *m, const char *device);
