/* The part of OpenCL 1.2 that we call, declared here so that the build needs none of its headers.
 * The names and values are the specification's. */
#pragma once

#include <stdint.h>

#include "device/driver.h"

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;

typedef struct cl_platform_object *cl_platform_id;
typedef struct cl_device_object *cl_device_id;
typedef struct cl_context_object *cl_context;
typedef struct cl_queue_object *cl_command_queue;
typedef struct cl_mem_object *cl_mem;
typedef struct cl_program_object *cl_program;
typedef struct cl_kernel_object *cl_kernel;
typedef struct cl_event_object *cl_event;

enum {
    CL_SUCCESS = 0,
    CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
    CL_OUT_OF_RESOURCES = -5,
    CL_OUT_OF_HOST_MEMORY = -6,
    CL_MEM_COPY_OVERLAP = -8,
    CL_BUILD_PROGRAM_FAILURE = -11,
    CL_INVALID_VALUE = -30,
    CL_INVALID_BINARY = -42,
    CL_INVALID_KERNEL_NAME = -46,
    CL_INVALID_ARG_INDEX = -49,
    CL_INVALID_ARG_VALUE = -50,
    CL_INVALID_ARG_SIZE = -51,
    CL_INVALID_KERNEL_ARGS = -52,
    CL_INVALID_WORK_GROUP_SIZE = -54,
    CL_INVALID_BUFFER_SIZE = -61,

    CL_PLATFORM_VERSION = 0x0901,
    CL_DEVICE_TYPE = 0x1000,
    CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
    CL_DEVICE_SINGLE_FP_CONFIG = 0x101B,
    CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F,
    CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
    CL_DEVICE_NAME = 0x102B,
    CL_DRIVER_VERSION = 0x102D,
    CL_DEVICE_VERSION = 0x102F,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_NUM_ARGS = 0x1191,
    CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,

    CL_DEVICE_TYPE_CPU = 1 << 1,
    CL_DEVICE_TYPE_GPU = 1 << 2,
    CL_DEVICE_TYPE_ACCELERATOR = 1 << 3,
    CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7,
    CL_MEM_READ_WRITE = 1 << 0,
    CL_MEM_ALLOC_HOST_PTR = 1 << 4,
    CL_MAP_READ = 1 << 0,
    CL_MAP_WRITE = 1 << 1,
    CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED = 1 << 1,
    CL_COMPLETE = 0
};

/* How every function that queues a command ends. */
#define CL_EVENTS cl_uint wait_count, const cl_event *wait_list, cl_event *event

/* How every function that reads a property ends. */
#define CL_QUERY cl_uint name, size_t room, void *value, size_t *bytes

/* Each function's result, its name without "cl", and its parameters. */
/* clang-format off */
#define OPENCL_FUNCTIONS(X)                                                                        \
    X(cl_int, GetPlatformIDs, cl_uint, cl_platform_id *, cl_uint *)                                \
    X(cl_int, GetPlatformInfo, cl_platform_id, CL_QUERY)                                           \
    X(cl_int, GetDeviceIDs, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)          \
    X(cl_int, GetDeviceInfo, cl_device_id, CL_QUERY)                                               \
    X(cl_context, CreateContext, const intptr_t *, cl_uint, const cl_device_id *,                  \
      void (*)(const char *, const void *, size_t, void *), void *, cl_int *)                      \
    X(cl_int, ReleaseContext, cl_context)                                                          \
    X(cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int *)          \
    X(cl_int, ReleaseCommandQueue, cl_command_queue)                                               \
    X(cl_int, Flush, cl_command_queue)                                                             \
    X(cl_int, Finish, cl_command_queue)                                                            \
    X(cl_mem, CreateBuffer, cl_context, cl_ulong, size_t, void *, cl_int *)                        \
    X(cl_int, ReleaseMemObject, cl_mem)                                                            \
    X(cl_int, EnqueueMigrateMemObjects, cl_command_queue, cl_uint, const cl_mem *, cl_ulong,       \
      CL_EVENTS)                                                                                   \
    X(void *, EnqueueMapBuffer, cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, size_t,       \
      CL_EVENTS, cl_int *)                                                                         \
    X(cl_int, EnqueueUnmapMemObject, cl_command_queue, cl_mem, void *, CL_EVENTS)                  \
    X(cl_int, EnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, \
      CL_EVENTS)                                                                                   \
    X(cl_int, EnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *,        \
      CL_EVENTS)                                                                                   \
    X(cl_int, EnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t,         \
      CL_EVENTS)                                                                                   \
    X(cl_int, EnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t, size_t,   \
      CL_EVENTS)                                                                                   \
    X(cl_program, CreateProgramWithSource, cl_context, cl_uint, const char **, const size_t *,     \
      cl_int *)                                                                                    \
    X(cl_program, CreateProgramWithBinary, cl_context, cl_uint, const cl_device_id *,              \
      const size_t *, const unsigned char **, cl_int *, cl_int *)                                  \
    X(cl_int, BuildProgram, cl_program, cl_uint, const cl_device_id *, const char *,               \
      void (*)(cl_program, void *), void *)                                                        \
    X(cl_int, GetProgramInfo, cl_program, CL_QUERY)                                                \
    X(cl_int, GetProgramBuildInfo, cl_program, cl_device_id, CL_QUERY)                             \
    X(cl_int, ReleaseProgram, cl_program)                                                          \
    X(cl_kernel, CreateKernel, cl_program, const char *, cl_int *)                                 \
    X(cl_int, GetKernelInfo, cl_kernel, CL_QUERY)                                                  \
    X(cl_int, GetKernelWorkGroupInfo, cl_kernel, cl_device_id, CL_QUERY)                           \
    X(cl_int, ReleaseKernel, cl_kernel)                                                            \
    X(cl_int, SetKernelArg, cl_kernel, cl_uint, size_t, const void *)                              \
    X(cl_int, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, const size_t *,          \
      const size_t *, const size_t *, CL_EVENTS)                                                   \
    X(cl_int, EnqueueMarkerWithWaitList, cl_command_queue, CL_EVENTS)                              \
    X(cl_int, GetEventInfo, cl_event, CL_QUERY)                                                    \
    X(cl_int, WaitForEvents, cl_uint, const cl_event *)                                            \
    X(cl_int, ReleaseEvent, cl_event)
/* clang-format on */

typedef struct opencl_api {
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    OPENCL_FUNCTIONS(DECLARE)
#undef DECLARE
} opencl_api;

enum { OPENCL_MAX_DEVICES = 64 };

typedef struct opencl_device {
    cl_platform_id platform;
    cl_device_id id;
} opencl_device;

typedef struct opencl_library {
    opencl_api api;
    /* The GPUs and accelerators of all platforms. Only a host with none lists those that run on its
     * CPUs, such as PoCL's, so that no worker gets one of them for a GPU. */
    opencl_device devices[OPENCL_MAX_DEVICES];
    int device_count;
} opencl_library;

/* Loads libOpenCL and finds the devices, once for the process. NULL if there are none. */
const opencl_library *opencl_load(failure *why);

/* What the result of a call means. `call` names that in `why`, as in "clFlush". */
gpu_status opencl_status(cl_int result, const char *call, failure *why);
