/* NVIDIA's driver library, which is loaded once for the process, and the meaning of its errors. */
#pragma once

#include "device/cuda/abi.h"
#include "device/cuda/toolkit.h"
#include "device/driver.h"

#define LIBCUDA_FUNCTIONS(X)        \
    X(cuCtxPopCurrent_v2)           \
    X(cuCtxPushCurrent_v2)          \
    X(cuDeviceGet)                  \
    X(cuDeviceGetAttribute)         \
    X(cuDeviceGetCount)             \
    X(cuDeviceGetName)              \
    X(cuDevicePrimaryCtxRelease_v2) \
    X(cuDevicePrimaryCtxRetain)     \
    X(cuDeviceTotalMem_v2)          \
    X(cuDriverGetVersion)           \
    X(cuEventCreate)                \
    X(cuEventDestroy_v2)            \
    X(cuEventQuery)                 \
    X(cuEventRecord)                \
    X(cuEventSynchronize)           \
    X(cuGetErrorName)               \
    X(cuGetErrorString)             \
    X(cuInit)                       \
    X(cuLaunchKernel)               \
    X(cuMemAlloc_v2)                \
    X(cuMemFreeHost)                \
    X(cuMemFree_v2)                 \
    X(cuMemGetInfo_v2)              \
    X(cuMemHostAlloc)               \
    X(cuMemcpyDtoDAsync_v2)         \
    X(cuMemcpyDtoHAsync_v2)         \
    X(cuMemcpyHtoDAsync_v2)         \
    X(cuMemsetD8Async)              \
    X(cuModuleGetFunction)          \
    X(cuModuleLoadData)             \
    X(cuModuleUnload)               \
    X(cuStreamCreate)               \
    X(cuStreamDestroy_v2)           \
    X(cuStreamSynchronize)

typedef struct libcuda_table {
    LIBCUDA_FUNCTIONS(TOOLKIT_FIELD)
    int major; /* of the newest CUDA that the driver runs */
    int device_count;
} libcuda_table;

/* It is filled once libcuda_start has succeeded, and never changes after that. */
extern libcuda_table libcuda;

/* Loads and initializes the driver. Later calls give the first one's outcome. */
bool libcuda_start(failure *why);

/* What `result` means for the device. An error's message begins "CUDA cannot ACTION". */
gpu_status libcuda_check(CUresult result, const char *action, failure *why);
