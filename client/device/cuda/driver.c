/* The driver table for NVIDIA's GPUs, on CUDA's driver API.
 *
 * A device is used through its primary context, which it shares with any other user of CUDA in the
 * process, such as PyTorch. That context is current only during a call, so any thread may call, and
 * keeps the device that it had chosen for itself. */
#include "device/driver.h"

#include <stdlib.h>

#include "device/cuda/cublas.h"
#include "device/cuda/libcuda.h"
#include "device/cuda/nvrtc.h"
#include "device/signal_guard.h"

typedef struct cuda_stream {
    CUdevice device;
    CUcontext context;
    CUstream queue;
    nvrtc compiler;
    cublas blas; /* opened by the first product, as it is large */
} cuda_stream;

static cuda_stream *own(gpu_stream *stream) {
    return (cuda_stream *)stream;
}

static CUdeviceptr device_pointer(const void *address) {
    return (uintptr_t)address;
}

/* ---- The current context ---- */

static CUresult enter(gpu_stream *stream) {
    return libcuda.cuCtxPushCurrent_v2(own(stream)->context);
}

/* Undoes `enter`, and passes on the result of what was done in between. */
static CUresult leave(CUresult result) {
    CUcontext left;
    libcuda.cuCtxPopCurrent_v2(&left);
    return result;
}

/* The result of libcuda's `call`, made with the stream's context current. */
#define IN_CONTEXT(stream, call)                                 \
    __extension__({                                              \
        CUresult entered = enter(stream);                        \
        entered == CUDA_SUCCESS ? leave(libcuda.call) : entered; \
    })

/* ---- Devices ---- */

static bool count_devices(int *count, failure *why) {
    *count = 0;
    if (!libcuda_start(why))
        return false;
    *count = libcuda.device_count;
    return true;
}

static bool describe(int index, gpu_properties *out, failure *why) {
    if (!libcuda_start(why))
        return false;
    *out = (gpu_properties){0};
    CUdevice device;
    size_t bytes = 0;
    CUresult result = libcuda.cuDeviceGet(&device, index);
    if (result == CUDA_SUCCESS)
        result = libcuda.cuDeviceGetName(out->model.text, sizeof out->model.text - 1, device);
    if (result == CUDA_SUCCESS)
        result = libcuda.cuDeviceTotalMem_v2(&bytes, device);
    if (result == CUDA_SUCCESS)
        result = libcuda.cuDeviceGetAttribute(&out->multiprocessors,
                                              CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    out->memory_bytes = (int64_t)bytes;
    out->largest_allocation = (int64_t)bytes;
    return libcuda_check(result, "describe the device", why) == GPU_OK;
}

static bool open_compiler(cuda_stream *self, int index, failure *why) {
    int major = 0;
    int minor = 0;
    CUresult result = libcuda.cuDeviceGet(&self->device, index);
    if (result == CUDA_SUCCESS)
        result = libcuda.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                              self->device);
    if (result == CUDA_SUCCESS)
        result = libcuda.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                              self->device);
    return libcuda_check(result, "describe the device", why) == GPU_OK &&
           nvrtc_open(&self->compiler, libcuda.major, 10 * major + minor, why);
}

/* The queue does not wait for CUDA's default stream, where the program's other work may be. */
static bool open_queue(cuda_stream *self, failure *why) {
    CUresult result = libcuda.cuDevicePrimaryCtxRetain(&self->context, self->device);
    if (result == CUDA_SUCCESS) {
        result =
            IN_CONTEXT((gpu_stream *)self, cuStreamCreate(&self->queue, CU_STREAM_NON_BLOCKING));
        if (result != CUDA_SUCCESS)
            libcuda.cuDevicePrimaryCtxRelease_v2(self->device);
    }
    return libcuda_check(result, "open the device", why) == GPU_OK;
}

static bool open_device(int index, gpu_stream **out, failure *why) {
    if (!libcuda_start(why))
        return false;
    cuda_stream *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL(why, "out of memory");
    signal_guard guard; /* a new context starts threads */
    signal_guard_begin(&guard);
    bool is_open = open_compiler(self, index, why) && open_queue(self, why);
    signal_guard_end(&guard);
    if (!is_open) {
        free(self);
        return false;
    }
    *out = (gpu_stream *)self;
    return true;
}

static void close_device(gpu_stream *stream) {
    cuda_stream *self = own(stream);
    if (enter(stream) == CUDA_SUCCESS) {
        libcuda.cuStreamSynchronize(self->queue);
        cublas_close(&self->blas);
        leave(libcuda.cuStreamDestroy_v2(self->queue));
    }
    libcuda.cuDevicePrimaryCtxRelease_v2(self->device);
    free(self);
}

/* ---- Memory ---- */

static gpu_status allocate(gpu_stream *stream, size_t bytes, void **out, failure *why) {
    CUdeviceptr address = 0;
    CUresult result = IN_CONTEXT(stream, cuMemAlloc_v2(&address, bytes));
    *out = (void *)(uintptr_t)address;
    return libcuda_check(result, "allocate memory", why);
}

static void free_memory(gpu_stream *stream, void *address) {
    IN_CONTEXT(stream, cuMemFree_v2(device_pointer(address)));
}

static gpu_status allocate_pinned(gpu_stream *stream, size_t bytes, void **out, failure *why) {
    CUresult result = IN_CONTEXT(stream, cuMemHostAlloc(out, bytes, CU_MEMHOSTALLOC_PORTABLE));
    return libcuda_check(result, "pin host memory", why);
}

static void free_pinned(gpu_stream *stream, void *memory) {
    IN_CONTEXT(stream, cuMemFreeHost(memory));
}

static gpu_status count_free(gpu_stream *stream, int64_t *bytes, failure *why) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    CUresult result = IN_CONTEXT(stream, cuMemGetInfo_v2(&free_bytes, &total_bytes));
    *bytes = (int64_t)free_bytes;
    return libcuda_check(result, "tell how much memory is free", why);
}

static gpu_status upload(gpu_stream *stream, void *to, const void *from, size_t bytes,
                         failure *why) {
    CUresult result = IN_CONTEXT(
        stream, cuMemcpyHtoDAsync_v2(device_pointer(to), from, bytes, own(stream)->queue));
    return libcuda_check(result, "copy to the device", why);
}

static gpu_status download(gpu_stream *stream, void *to, const void *from, size_t bytes,
                           failure *why) {
    CUresult result = IN_CONTEXT(
        stream, cuMemcpyDtoHAsync_v2(to, device_pointer(from), bytes, own(stream)->queue));
    return libcuda_check(result, "copy from the device", why);
}

static gpu_status copy(gpu_stream *stream, void *to, const void *from, size_t bytes, failure *why) {
    CUresult result =
        IN_CONTEXT(stream, cuMemcpyDtoDAsync_v2(device_pointer(to), device_pointer(from), bytes,
                                                own(stream)->queue));
    return libcuda_check(result, "copy on the device", why);
}

static gpu_status zero(gpu_stream *stream, void *to, size_t bytes, failure *why) {
    CUresult result =
        IN_CONTEXT(stream, cuMemsetD8Async(device_pointer(to), 0, bytes, own(stream)->queue));
    return libcuda_check(result, "clear memory", why);
}

/* ---- Kernels ---- */

static phrase describe_compiler(gpu_stream *stream) {
    return nvrtc_describe(&own(stream)->compiler);
}

static gpu_status load(gpu_stream *stream, gpu_binary binary, gpu_module **out, failure *why) {
    CUmodule module = NULL;
    CUresult result = IN_CONTEXT(stream, cuModuleLoadData(&module, binary.data));
    *out = (gpu_module *)module;
    return libcuda_check(result, "load compiled kernels", why);
}

static gpu_status build(gpu_stream *stream, const char *name, const char *text, gpu_module **out,
                        gpu_binary *binary, failure *why) {
    gpu_binary compiled;
    if (!nvrtc_compile(&own(stream)->compiler, name, text, &compiled, NULL, why))
        return GPU_REFUSED;
    gpu_status status = load(stream, compiled, out, why);
    if (status == GPU_OK)
        *binary = compiled;
    else
        free(compiled.data);
    return status;
}

static void unload(gpu_stream *stream, gpu_module *module) {
    IN_CONTEXT(stream, cuModuleUnload((CUmodule)module));
}

static gpu_status find(gpu_stream *stream, gpu_module *module, const char *name, gpu_function **out,
                       failure *why) {
    CUfunction function = NULL;
    CUresult result = IN_CONTEXT(stream, cuModuleGetFunction(&function, (CUmodule)module, name));
    *out = (gpu_function *)function;
    return libcuda_check(result, phrase_format("find the kernel %s", name).text, why);
}

static gpu_status launch(gpu_stream *stream, gpu_function *function, gpu_grid grid, int threads,
                         const gpu_argument *arguments, int count, failure *why) {
    void *values[GPU_MAX_ARGUMENTS];
    for (int i = 0; i < count; i++)
        values[i] = (void *)gpu_argument_value(&arguments[i]);
    CUresult result =
        IN_CONTEXT(stream, cuLaunchKernel((CUfunction)function, (unsigned)grid.x, (unsigned)grid.y,
                                          (unsigned)grid.z, (unsigned)threads, 1, 1, 0,
                                          own(stream)->queue, values, NULL));
    return libcuda_check(result, "launch a kernel", why);
}

static gpu_status multiply(gpu_stream *stream, const gpu_product *product, failure *why) {
    cuda_stream *self = own(stream);
    gpu_status status = libcuda_check(enter(stream), "multiply", why);
    if (status != GPU_OK)
        return status;
    if (!self->blas.handle)
        status = cublas_open(&self->blas, libcuda.major, self->queue, why);
    if (status == GPU_OK)
        status = cublas_multiply(&self->blas, product, why);
    leave(CUDA_SUCCESS);
    return status;
}

/* ---- Events ---- */

static void event_free(gpu_stream *stream, gpu_marker *event) {
    IN_CONTEXT(stream, cuEventDestroy_v2((CUevent)event));
}

/* A thread that waits for the event sleeps. By default it would spin, on a core that the
 * collectives need. */
static gpu_status event_record(gpu_stream *stream, gpu_marker **out, failure *why) {
    CUevent event;
    CUresult result =
        IN_CONTEXT(stream, cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
    if (result != CUDA_SUCCESS)
        return libcuda_check(result, "make an event", why);
    result = IN_CONTEXT(stream, cuEventRecord(event, own(stream)->queue));
    if (result == CUDA_SUCCESS)
        *out = (gpu_marker *)event;
    else
        event_free(stream, (gpu_marker *)event);
    return libcuda_check(result, "record an event", why);
}

static gpu_status event_query(gpu_stream *stream, gpu_marker *event, bool *is_done, failure *why) {
    CUresult result = IN_CONTEXT(stream, cuEventQuery((CUevent)event));
    *is_done = result == CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? GPU_OK : libcuda_check(result, "finish its work", why);
}

static gpu_status event_wait(gpu_stream *stream, gpu_marker *event, failure *why) {
    CUresult result = IN_CONTEXT(stream, cuEventSynchronize((CUevent)event));
    return libcuda_check(result, "finish its work", why);
}

const gpu_driver cuda_driver = {.name = "cuda",
                                .count = count_devices,
                                .describe = describe,
                                .open = open_device,
                                .close = close_device,
                                .allocate = allocate,
                                .free = free_memory,
                                .allocate_pinned = allocate_pinned,
                                .free_pinned = free_pinned,
                                .count_free = count_free,
                                .upload = upload,
                                .download = download,
                                .copy = copy,
                                .zero = zero,
                                .compiler = describe_compiler,
                                .build = build,
                                .load = load,
                                .unload = unload,
                                .find = find,
                                .launch = launch,
                                .multiply = multiply,
                                .event_record = event_record,
                                .event_query = event_query,
                                .event_wait = event_wait,
                                .event_free = event_free};
