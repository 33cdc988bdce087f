/* Loads the system's OpenCL library, finds its devices, and explains its errors. */
#include "device/opencl/api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "device/signal_guard.h"

#define SONAME "libOpenCL.so.1"

enum { MAX_PLATFORMS = 16 };

/* The library is never unloaded, as its drivers keep threads. */
static struct {
    pthread_once_t once;
    pid_t loaded_by;
    bool is_usable;
    failure why_not;
    opencl_library library;
} shared = {.once = PTHREAD_ONCE_INIT};

/* Puts the name in `missing` if the library lacks it. */
static void *find(void *handle, const char *name, const char **missing) {
    void *found = dlsym(handle, name);
    if (!found)
        *missing = name;
    return found;
}

/* An OpenCL that the process has already comes first, as for a program that links with one. That is
 * how a tool such as Oclgrind steps in. */
static bool find_functions(opencl_api *out, failure *why) {
    bool is_in_process = dlsym(RTLD_DEFAULT, "clGetPlatformIDs") != NULL;
    void *handle = dlopen(is_in_process ? NULL : SONAME, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return FAIL(why, "%s; install ocl-icd-libopencl1 and the device's OpenCL driver",
                    dlerror());
    const char *missing = NULL;
#define FIND(result, name, ...) out->name = find(handle, "cl" #name, &missing);
    OPENCL_FUNCTIONS(FIND)
#undef FIND
    return !missing || FAIL(why, SONAME " lacks %s, so it is older than OpenCL 1.2", missing);
}

static void add_devices(opencl_library *self, cl_platform_id platform, cl_ulong type) {
    cl_device_id ids[OPENCL_MAX_DEVICES];
    cl_uint count = 0;
    if (self->api.GetDeviceIDs(platform, type, OPENCL_MAX_DEVICES, ids, &count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < count && self->device_count < OPENCL_MAX_DEVICES; i++)
        self->devices[self->device_count++] = (opencl_device){.platform = platform, .id = ids[i]};
}

static bool find_devices(opencl_library *self, failure *why) {
    static const cl_ulong TYPES[] = {CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR,
                                     CL_DEVICE_TYPE_CPU};
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    if (self->api.GetPlatformIDs(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS)
        count = 0;
    for (size_t type = 0; type < COUNT_OF(TYPES) && self->device_count == 0; type++)
        for (cl_uint i = 0; i < count && i < MAX_PLATFORMS; i++)
            add_devices(self, platforms[i], TYPES[type]);
    if (self->device_count > 0)
        return true;
    if (count == 0)
        return FAIL(why, "OpenCL finds no device; install the device's OpenCL driver");
    phrase name = {0};
    self->api.GetPlatformInfo(platforms[0], CL_PLATFORM_VERSION, sizeof name.text - 1, name.text,
                              NULL);
    return FAIL(why, "an OpenCL driver is installed, but offers no device; check %s (%s)",
                strstr(name.text, "PoCL") ? "that it can write to POCL_CACHE_DIR or ~/.cache"
                                          : "that the GPU is there, and that this user may open it",
                name.text);
}

static void load(void) {
    signal_guard guard;
    signal_guard_begin(&guard);
    shared.loaded_by = getpid();
    shared.is_usable = find_functions(&shared.library.api, &shared.why_not) &&
                       find_devices(&shared.library, &shared.why_not);
    signal_guard_end(&guard);
}

const opencl_library *opencl_load(failure *why) {
    pthread_once(&shared.once, load);
    if (!shared.is_usable)
        *why = shared.why_not;
    else if (shared.loaded_by != getpid())
        failure_format(why, "this process was forked after its parent had started OpenCL");
    else
        return &shared.library;
    return NULL;
}

/* The results that leave a device working. Drivers differ in how they report a fault or a reset:
 * as CL_OUT_OF_RESOURCES, an invalid queue or a code of their own. So all others mean a loss. */
#define HARMLESS(result, status) \
    { #result, result, status }
static const struct {
    const char *name;
    cl_int result;
    gpu_status status;
} HARMLESS_RESULTS[] = {
    HARMLESS(CL_MEM_OBJECT_ALLOCATION_FAILURE, GPU_OUT_OF_MEMORY),
    HARMLESS(CL_OUT_OF_HOST_MEMORY, GPU_OUT_OF_MEMORY),
    HARMLESS(CL_INVALID_BUFFER_SIZE, GPU_OUT_OF_MEMORY),
    HARMLESS(CL_MEM_COPY_OVERLAP, GPU_REFUSED),
    HARMLESS(CL_BUILD_PROGRAM_FAILURE, GPU_REFUSED),
    HARMLESS(CL_INVALID_VALUE, GPU_REFUSED),
    HARMLESS(CL_INVALID_BINARY, GPU_REFUSED),
    HARMLESS(CL_INVALID_KERNEL_NAME, GPU_REFUSED),
    HARMLESS(CL_INVALID_ARG_INDEX, GPU_REFUSED),
    HARMLESS(CL_INVALID_ARG_VALUE, GPU_REFUSED),
    HARMLESS(CL_INVALID_ARG_SIZE, GPU_REFUSED),
    HARMLESS(CL_INVALID_KERNEL_ARGS, GPU_REFUSED),
    HARMLESS(CL_INVALID_WORK_GROUP_SIZE, GPU_REFUSED),
};

gpu_status opencl_status(cl_int result, const char *call, failure *why) {
    if (result == CL_SUCCESS)
        return GPU_OK;
    for (size_t i = 0; i < COUNT_OF(HARMLESS_RESULTS); i++) {
        if (HARMLESS_RESULTS[i].result == result) {
            failure_format(why, "%s gave %s", call, HARMLESS_RESULTS[i].name);
            return HARMLESS_RESULTS[i].status;
        }
    }
    failure_format(why, "%s gave OpenCL's error %d", call, result);
    return GPU_LOST;
}
