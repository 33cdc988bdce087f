/* The OpenCL driver: its table, its devices and its events. */
#include <stdlib.h>
#include <string.h>

#include "device/launch.h"
#include "device/opencl/stream.h"

/* Without -w some compilers write to standard error. */
#define BUILD_OPTIONS "-cl-std=CL1.2 -w"

/* A property that is a number of `bytes`; 0 if the driver does not tell. */
static int64_t read_number(const opencl_api *cl, cl_device_id id, cl_uint name, size_t bytes) {
    union {
        cl_uint narrow;
        cl_ulong wide;
    } value = {.wide = 0};
    cl->GetDeviceInfo(id, name, bytes, &value, NULL);
    return bytes == sizeof value.narrow ? value.narrow : (int64_t)value.wide;
}

static phrase read_text(const opencl_api *cl, cl_device_id id, cl_uint name) {
    phrase text = {0};
    cl->GetDeviceInfo(id, name, sizeof text.text - 1, text.text, NULL);
    text_make_printable(text.text, strlen(text.text), "");
    return text;
}

static bool count_devices(int *count, failure *why) {
    const opencl_library *library = opencl_load(why);
    *count = library ? library->device_count : 0;
    return library != NULL;
}

static bool describe(int index, gpu_properties *out, failure *why) {
    const opencl_library *library = opencl_load(why);
    if (!library)
        return false;
    const opencl_api *cl = &library->api;
    cl_device_id id = library->devices[index].id;
    *out = (gpu_properties){
        .model = read_text(cl, id, CL_DEVICE_NAME),
        .memory_bytes = read_number(cl, id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof(cl_ulong)),
        .largest_allocation = read_number(cl, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(cl_ulong)),
        .multiprocessors = (int)read_number(cl, id, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof(cl_uint)),
        .is_cpu = read_number(cl, id, CL_DEVICE_TYPE, sizeof(cl_ulong)) & CL_DEVICE_TYPE_CPU};
    return out->memory_bytes > 0 || FAIL(why, "its OpenCL driver does not answer");
}

/* ---- Opening and closing ---- */

static bool check_limits(const opencl_api *cl, cl_device_id id, failure *why) {
    phrase version = read_text(cl, id, CL_DEVICE_VERSION);
    if (strverscmp(version.text, "OpenCL 1.2") < 0)
        return FAIL(why, "it has %s, and the kernels need OpenCL 1.2", version.text);
    int64_t threads = read_number(cl, id, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof(size_t));
    return threads >= GPU_MAX_THREADS ||
           FAIL(why, "its work-groups have at most %lld threads, and the kernels need %d",
                (long long)threads, GPU_MAX_THREADS);
}

static void choose_compiler(opencl_stream *self, cl_platform_id platform) {
    const opencl_api *cl = self->cl;
    /* Only a device that promises exact division takes the option. The self-test judges any other.
     */
    int64_t abilities = read_number(cl, self->device, CL_DEVICE_SINGLE_FP_CONFIG, sizeof(cl_ulong));
    self->build_options = abilities & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? BUILD_OPTIONS
                              " -cl-fp32-correctly-rounded-divide-sqrt"
                                                                          : BUILD_OPTIONS;
    phrase version = {0};
    cl->GetPlatformInfo(platform, CL_PLATFORM_VERSION, sizeof version.text - 1, version.text, NULL);
    self->compiler = phrase_format(
        "%s, %s, %s, %s", self->build_options, read_text(cl, self->device, CL_DEVICE_NAME).text,
        read_text(cl, self->device, CL_DRIVER_VERSION).text, version.text);
    /* Asked for a binary, PoCL would compile all of a program's kernels, and not only those used.
     */
    self->keeps_own_cache = strstr(version.text, "PoCL") != NULL;
}

static bool create_queues(opencl_stream *self, failure *why) {
    cl_int result = CL_SUCCESS;
    self->context = self->cl->CreateContext(NULL, 1, &self->device, NULL, NULL, &result);
    if (opencl_status(result, "clCreateContext", why) != GPU_OK)
        return false;
    self->queue = self->cl->CreateCommandQueue(self->context, self->device, 0, &result);
    if (result == CL_SUCCESS)
        self->side_queue = self->cl->CreateCommandQueue(self->context, self->device, 0, &result);
    return opencl_status(result, "clCreateCommandQueue", why) == GPU_OK;
}

static void close_stream(gpu_stream *stream) {
    opencl_stream *self = opencl_stream_of(stream);
    if (self->side_queue)
        self->cl->ReleaseCommandQueue(self->side_queue);
    if (self->queue)
        self->cl->ReleaseCommandQueue(self->queue);
    if (self->context)
        self->cl->ReleaseContext(self->context);
    free(self->buffers.items);
    free(self->pinned.items);
    free(self);
}

static bool open_stream(int index, gpu_stream **out, failure *why) {
    const opencl_library *library = opencl_load(why);
    if (!library || !check_limits(&library->api, library->devices[index].id, why))
        return false;
    opencl_stream *self = malloc(sizeof *self);
    if (!self)
        return FAIL(why, "out of memory on the host");
    *self = (opencl_stream){.cl = &library->api, .device = library->devices[index].id};
    choose_compiler(self, library->devices[index].platform);
    bool is_open = create_queues(self, why);
    if (is_open)
        *out = (gpu_stream *)self;
    else
        close_stream((gpu_stream *)self);
    return is_open;
}

static phrase name_compiler(gpu_stream *stream) {
    return opencl_stream_of(stream)->compiler;
}

/* ---- Events ---- */

static gpu_status event_record(gpu_stream *stream, gpu_marker **out, failure *why) {
    const opencl_stream *self = opencl_stream_of(stream);
    cl_event event = NULL;
    cl_int result = self->cl->EnqueueMarkerWithWaitList(self->queue, 0, NULL, &event);
    if (result != CL_SUCCESS)
        return opencl_status(result, "clEnqueueMarkerWithWaitList", why);
    result = self->cl->Flush(self->queue);
    if (result == CL_SUCCESS)
        *out = (gpu_marker *)event;
    else
        self->cl->ReleaseEvent(event);
    return opencl_status(result, "clFlush", why);
}

static gpu_status event_query(gpu_stream *stream, gpu_marker *event, bool *is_done, failure *why) {
    cl_int state = 0;
    cl_int result = opencl_stream_of(stream)->cl->GetEventInfo(
        (cl_event)event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    *is_done = result == CL_SUCCESS && state == CL_COMPLETE;
    if (state < 0) {
        failure_format(why, "a command ended with OpenCL's error %d", state);
        return GPU_LOST;
    }
    return opencl_status(result, "clGetEventInfo", why);
}

static gpu_status event_wait(gpu_stream *stream, gpu_marker *event, failure *why) {
    cl_int result = opencl_stream_of(stream)->cl->WaitForEvents(1, &(cl_event){(cl_event)event});
    return opencl_status(result, "clWaitForEvents", why);
}

static void event_free(gpu_stream *stream, gpu_marker *event) {
    opencl_stream_of(stream)->cl->ReleaseEvent((cl_event)event);
}

const gpu_driver opencl_driver = {
    .name = "opencl",
    .count = count_devices,
    .describe = describe,
    .open = open_stream,
    .close = close_stream,
    .allocate = opencl_allocate,
    .free = opencl_free,
    .allocate_pinned = opencl_allocate_pinned,
    .free_pinned = opencl_free_pinned,
    .upload = opencl_upload,
    .download = opencl_download,
    .copy = opencl_copy,
    .zero = opencl_zero,
    .compiler = name_compiler,
    .build = opencl_build,
    .load = opencl_load_binary,
    .unload = opencl_unload,
    .find = opencl_find,
    .launch = opencl_launch,
    .event_record = event_record,
    .event_query = event_query,
    .event_wait = event_wait,
    .event_free = event_free,
};
