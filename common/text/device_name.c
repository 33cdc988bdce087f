/* Checks the form of a device's name, without loading a driver. */
#include "common/text/device_name.h"

#include <limits.h>
#include <string.h>

#include "common/text/text.h"

bool device_name_is_gpu_kind(const char *name) {
    return strcmp(name, "cuda") == 0 || strcmp(name, "opencl") == 0;
}

bool device_name_is_valid(const char *name) {
    const char *colon = strchr(name, ':');
    if (!colon)
        return strcmp(name, "cpu") == 0 || device_name_is_gpu_kind(name);
    size_t digits = strspn(colon + 1, "0123456789");
    int64_t index;
    return device_name_is_gpu_kind(phrase_format("%.*s", (int)(colon - name), name).text) &&
           colon[1 + digits] == '\0' && text_to_integer(colon + 1, &index) && index <= INT_MAX;
}
