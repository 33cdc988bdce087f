/* Finds devices by name. */
#include "device/device.h"

#include <string.h>

static const device *const DEVICES[] = {&cpu_device, &meta_device};

bool device_parse(hp_ctx *c, const char *name, const device **out) {
    *out = &cpu_device;
    if (!name)
        return ctx_ok(c);
    for (size_t i = 0; i < COUNT_OF(DEVICES); i++) {
        if (strcmp(name, DEVICES[i]->name) == 0) {
            *out = DEVICES[i];
            return ctx_ok(c);
        }
    }
    return REJECT(c, "there is no device \"%s\"; those available are cpu and meta", name);
}
