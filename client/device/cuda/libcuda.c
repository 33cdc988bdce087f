/* Loads libcuda.so.1, and sorts its errors by what they leave of a device. */
#include "device/cuda/libcuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "device/signal_guard.h"

#define SONAME "libcuda.so.1"

libcuda_table libcuda;

static struct {
    pthread_once_t once;
    pid_t process;
    bool has_succeeded;
    failure why;
} start = {.once = PTHREAD_ONCE_INIT};

/* Any call may give the error of a kernel that has failed before it, which ends the context. So an
 * error that is not known to leave the device working counts as its loss. */
static gpu_status status_of(CUresult error) {
    switch (error) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return GPU_OUT_OF_MEMORY;
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
    case CUDA_ERROR_NOT_FOUND:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return GPU_REFUSED;
    default:
        return GPU_LOST;
    }
}

gpu_status libcuda_check(CUresult result, const char *action, failure *why) {
    if (result == CUDA_SUCCESS)
        return GPU_OK;
    const char *name = NULL;
    const char *meaning = NULL;
    if (libcuda.cuGetErrorName(result, &name) == CUDA_SUCCESS &&
        libcuda.cuGetErrorString(result, &meaning) == CUDA_SUCCESS)
        failure_format(why, "CUDA cannot %s: %s (%s)", action, meaning, name);
    else
        failure_format(why, "CUDA cannot %s: error %d", action, result);
    return status_of(result);
}

static bool load(failure *why) {
    /* The driver is no part of the toolkit, whose libcuda is only a stub to link against. */
    toolkit_lookup from = {.library = dlopen(SONAME, RTLD_LAZY | RTLD_LOCAL)};
    if (!from.library)
        return FAIL(why, "NVIDIA's driver is not installed (%s)", dlerror());
    libcuda = (libcuda_table){LIBCUDA_FUNCTIONS(TOOLKIT_FIND)};
    return !from.missing || FAIL(why, SONAME " lacks %s; update NVIDIA's driver", from.missing);
}

static bool initialize(failure *why) {
    CUresult result = libcuda.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
        return true;
    int version = 0; /* 1000 * major + 10 * minor */
    if (result == CUDA_SUCCESS)
        result = libcuda.cuDriverGetVersion(&version);
    if (result == CUDA_SUCCESS)
        result = libcuda.cuDeviceGetCount(&libcuda.device_count);
    if (libcuda_check(result, "start", why) != GPU_OK)
        return false;
    libcuda.major = version / 1000;
    if (libcuda.major < TOOLKIT_OLDEST_MAJOR)
        return FAIL(why, "NVIDIA's driver is for CUDA %d.%d; update it to one for %d.0 or later",
                    libcuda.major, version % 1000 / 10, TOOLKIT_OLDEST_MAJOR);
    return true;
}

static void start_once(void) {
    signal_guard guard;
    signal_guard_begin(&guard);
    start.process = getpid();
    start.has_succeeded = load(&start.why) && initialize(&start.why);
    signal_guard_end(&guard);
}

bool libcuda_start(failure *why) {
    pthread_once(&start.once, start_once);
    if (!start.has_succeeded)
        return FAIL(why, "%s", start.why.text);
    return start.process == getpid() ||
           FAIL(why, "this process was forked after its parent had started CUDA");
}
