/* An open OpenCL device, and the entries of the driver table that memory.c and program.c give. */
#pragma once

#include "device/opencl/api.h"

/* A buffer, and the range of the host's address space that stands for it. */
typedef struct opencl_buffer {
    cl_mem handle;
    char *address;
    size_t bytes;
} opencl_buffer;

typedef struct opencl_buffer_list {
    opencl_buffer *items;
    size_t count;
    size_t capacity;
} opencl_buffer_list;

typedef struct opencl_stream {
    const opencl_api *cl;
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    cl_command_queue side_queue; /* makes new buffers ready, without a wait for `queue` */
    opencl_buffer_list buffers;  /* whose ranges allow no access */
    opencl_buffer_list pinned;   /* whose ranges are their mappings */
    const char *build_options;
    phrase compiler;
    bool keeps_own_cache;
} opencl_stream;

static inline opencl_stream *opencl_stream_of(gpu_stream *stream) {
    return (opencl_stream *)stream;
}

/* ---- memory.c ---- */

/* A device address as OpenCL takes it. */
typedef struct opencl_place {
    cl_mem buffer;
    size_t offset;
} opencl_place;

/* Finds the buffer that holds `bytes` from `address` on. */
bool opencl_locate(const opencl_stream *self, const void *address, size_t bytes, opencl_place *out,
                   failure *why);

gpu_status opencl_allocate(gpu_stream *stream, size_t bytes, void **out, failure *why);
void opencl_free(gpu_stream *stream, void *address);
gpu_status opencl_allocate_pinned(gpu_stream *stream, size_t bytes, void **out, failure *why);
void opencl_free_pinned(gpu_stream *stream, void *memory);
gpu_status opencl_upload(gpu_stream *stream, void *to, const void *from, size_t bytes,
                         failure *why);
gpu_status opencl_download(gpu_stream *stream, void *to, const void *from, size_t bytes,
                           failure *why);
gpu_status opencl_copy(gpu_stream *stream, void *to, const void *from, size_t bytes, failure *why);
gpu_status opencl_zero(gpu_stream *stream, void *to, size_t bytes, failure *why);

/* ---- program.c ---- */

gpu_status opencl_build(gpu_stream *stream, const char *name, const char *text, gpu_module **out,
                        gpu_binary *binary, failure *why);
gpu_status opencl_load_binary(gpu_stream *stream, gpu_binary binary, gpu_module **out,
                              failure *why);
void opencl_unload(gpu_stream *stream, gpu_module *module);
gpu_status opencl_find(gpu_stream *stream, gpu_module *module, const char *name, gpu_function **out,
                       failure *why);
gpu_status opencl_launch(gpu_stream *stream, gpu_function *function, gpu_grid grid, int threads,
                         const gpu_argument *arguments, int count, failure *why);
