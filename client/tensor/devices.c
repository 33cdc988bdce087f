/* The public calls that ask about devices and their memory. */
#include <string.h>

#include "device/gpu.h"
#include "hp/device.h"
#include "runtime/sized.h"
#include "tensor/tensor.h"

const char *hp_ctx_device(hp_ctx *c) {
    return c ? c->tensor->device->name : "";
}

int64_t hp_device_count(hp_ctx *c, const char *kind) {
    if (!ctx_require(c, kind, "hp_device_count: kind"))
        return 0;
    for (int i = 0; gpu_driver_at(i); i++) {
        const gpu_driver *driver = gpu_driver_at(i);
        int count;
        failure why;
        if (strcmp(driver->name, kind) == 0)
            return driver->count(&count, &why) ? count : 0;
    }
    ctx_set_error(c, HP_ERROR_ARGUMENT, "the kinds of GPUs are cuda and opencl, not \"%s\"", kind);
    return 0;
}

hp_status hp_device_describe(hp_ctx *c, const char *device_given, hp_device_info *info) {
    const device *where;
    if (!ctx_require(c, info, "hp_device_describe: info") ||
        !tensor_parse_device(c, device_given, &where))
        return hp_check(c);
    hp_device_info found = {.name = where->name, .model = ""};
    if (where->gpu) {
        found.model = where->gpu->properties.model.text;
        found.memory_bytes = where->gpu->properties.memory_bytes;
    }
    SIZED_WRITE(c, info, &found, "hp_device_info");
    return c->status;
}

hp_status hp_device_usage(hp_ctx *c, const char *device_given, hp_device_statistics *usage) {
    const device *where;
    if (!ctx_require(c, usage, "hp_device_usage: usage") ||
        !tensor_parse_device(c, device_given, &where))
        return hp_check(c);
    const gpu *g = where->gpu;
    hp_device_statistics now = {0};
    if (g)
        now = (hp_device_statistics){.bytes = g->memory.bytes,
                                     .peak_bytes = g->memory.peak_bytes,
                                     .reserved_bytes = g->memory.reserved_bytes,
                                     .waits = g->counters.waits,
                                     .host_ops = g->counters.host_ops};
    SIZED_WRITE(c, usage, &now, "hp_device_statistics");
    return c->status;
}

hp_status hp_device_synchronize(hp_ctx *c, const char *device_given) {
    const device *where;
    if (tensor_parse_device(c, device_given, &where) && where->gpu)
        gpu_synchronize(c, where->gpu);
    return hp_check(c);
}

void hp_ctx_reset_peak(hp_ctx *c) {
    if (!c)
        return;
    c->memory.peak_bytes = c->memory.bytes;
    c->memory.meta_peak_bytes = c->memory.meta_bytes;
    c->tensor->offloaded_peak_bytes = c->tensor->offloaded_bytes;
    for (gpu *g = c->devices->first_gpu; g; g = g->next)
        g->memory.peak_bytes = g->memory.bytes;
}
