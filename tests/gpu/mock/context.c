/* The mock's devices, their primary contexts, and its errors. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mock.h"

enum { DEVICES = 2, DEEPEST_STACK = 4, MULTIPROCESSORS = 4 };

struct CUctx_st {
    int retains;
    int objects;
    CUresult sticky_error;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool is_initialized;
static struct CUctx_st contexts[DEVICES];
static _Thread_local CUcontext stack[DEEPEST_STACK];
static _Thread_local int depth;

void mock_abort(const char *function, const char *rule) {
    fprintf(stderr, "mock CUDA: %s: %s\n", function, rule);
    abort();
}

int mock_fault(const char *function) {
    const char *fault = getenv("MOCK_CUDA_FAULT");
    size_t length = strlen(function);
    bool is_meant = fault && strncmp(fault, function, length) == 0 && fault[length] == '=';
    return is_meant ? atoi(fault + length + 1) : 0;
}

static int read_setting(const char *name, int usual) {
    const char *text = getenv(name);
    return text ? atoi(text) : usual;
}

int mock_architecture(void) {
    return read_setting("MOCK_CUDA_ARCHITECTURE", 90);
}

CUresult mock_enter(const char *function) {
    if (depth == 0)
        mock_abort(function, "a context must be current");
    pthread_mutex_lock(&lock);
    CUcontext current = stack[depth - 1];
    CUresult fault = mock_fault(function);
    if (fault == CUDA_ERROR_ILLEGAL_ADDRESS)
        current->sticky_error = fault;
    return current->sticky_error ? current->sticky_error : fault;
}

void mock_leave(const CUresult *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

void mock_count_objects(int change) {
    stack[depth - 1]->objects += change;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0, "the flags must be 0");
    is_initialized = mock_fault(__func__) == CUDA_SUCCESS;
    return mock_fault(__func__);
}

CUresult cuDriverGetVersion(int *version) {
    *version = read_setting("MOCK_CUDA_VERSION", 13000);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_OUT_OF_MEMORY     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS"
            : error == CUDA_ERROR_NOT_FOUND       ? "CUDA_ERROR_NOT_FOUND"
                                                  : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    (void)error;
    *text = "the mock's error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    REQUIRE(is_initialized, "cuInit must come first");
    *count = DEVICES;
    return CUDA_SUCCESS;
}

/* A device's handle is not its ordinal here, though it is in NVIDIA's driver. */
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    REQUIRE(is_initialized && ordinal >= 0 && ordinal < DEVICES, "the device must exist");
    *device = ~ordinal;
    return CUDA_SUCCESS;
}

static CUcontext context_of(CUdevice device) {
    REQUIRE(device < 0 && ~device < DEVICES, "a device must come from cuDeviceGet");
    return &contexts[~device];
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    snprintf(name, (size_t)size, "Mock GPU %d", (int)(context_of(device) - contexts));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    context_of(device);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = MULTIPROCESSORS;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = mock_architecture() / 10;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = mock_architecture() % 10;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    context_of(device);
    *bytes = MOCK_MEMORY_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    if (mock_fault(__func__))
        return mock_fault(__func__);
    pthread_mutex_lock(&lock);
    *context = context_of(device);
    (*context)->retains++;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    CUcontext context = context_of(device);
    pthread_mutex_lock(&lock);
    REQUIRE(depth == 0, "each push of a context needs its pop");
    REQUIRE(context->retains > 0, "the context must have been retained");
    if (--context->retains == 0) {
        REQUIRE(context->objects == 0 || context->sticky_error, "something has leaked");
        *context = (struct CUctx_st){0};
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    pthread_mutex_lock(&lock);
    REQUIRE(context && context->retains > 0, "the context must be retained");
    pthread_mutex_unlock(&lock);
    REQUIRE(depth < DEEPEST_STACK, "each push of a context needs its pop");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    REQUIRE(depth > 0, "a context must be current");
    *context = stack[--depth];
    return CUDA_SUCCESS;
}
