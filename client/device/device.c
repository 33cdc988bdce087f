/* Finds devices by name. */
#include "device/device.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "device/gpu.h"
#include "device/local_rank.h"

static const device *const HOST_DEVICES[] = {&cpu_device, &meta_device};

/* Whether `name` is the driver's, with a colon and an index or alone, which gives -1. */
static bool parse_gpu_name(const gpu_driver *driver, const char *name, int64_t *index) {
    size_t length = strlen(driver->name);
    if (strncmp(name, driver->name, length) != 0)
        return false;
    const char *rest = name + length;
    *index = -1;
    return !*rest || (rest[0] == ':' && isdigit((unsigned char)rest[1]) &&
                      text_to_integer(rest + 1, index) && *index <= INT_MAX);
}

bool device_parse(hp_ctx *c, const char *name, const device **out) {
    *out = &cpu_device;
    if (!name)
        return ctx_ok(c);
    for (size_t i = 0; i < COUNT_OF(HOST_DEVICES); i++) {
        if (strcmp(name, HOST_DEVICES[i]->name) == 0) {
            *out = HOST_DEVICES[i];
            return ctx_ok(c);
        }
    }
    for (int i = 0; gpu_driver_at(i); i++) {
        int64_t index;
        if (parse_gpu_name(gpu_driver_at(i), name, &index)) {
            if (index < 0)
                index = local_rank_device_index(c, gpu_driver_at(i));
            gpu *opened = ctx_ok(c) ? gpu_open(c, gpu_driver_at(i), (int)index) : NULL;
            *out = opened ? &opened->device : &cpu_device;
            return ctx_ok(c);
        }
    }
    return REJECT(
        c, "there is no device \"%s\"; those available are cpu, meta, cuda[:N] and opencl[:N]",
        name);
}
