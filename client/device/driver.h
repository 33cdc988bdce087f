/* The driver table: all that the library asks of CUDA or OpenCL. A driver is thin. It knows no
 * context, keeps no cache and checks no arguments, as device/gpu.h does that for both.
 *
 * A driver loads its libraries at its first call. One thread at a time uses a stream, but that may
 * be a different thread each time, and any thread may call `event_wait` meanwhile. */
#pragma once

#include "common/failure.h"
#include "common/text/text.h"

/* How a call of a driver ended. With all but GPU_OK it has filled `why`. */
typedef enum gpu_status {
    GPU_OK,
    GPU_OUT_OF_MEMORY, /* of an allocation; the device still works */
    GPU_REFUSED,       /* such as a source that does not compile; the device still works */
    GPU_LOST           /* nothing more will run on the device, and its memory is gone */
} gpu_status;

typedef struct gpu_properties {
    phrase model; /* as in "NVIDIA H100 80GB HBM3" */
    int64_t memory_bytes;
    int64_t largest_allocation;
    int multiprocessors;
    bool is_cpu; /* the driver runs kernels on the host's cores, as PoCL does */
} gpu_properties;

/* Each driver defines these for itself, and casts. */
typedef struct gpu_stream gpu_stream; /* an open device with its one queue, which runs in order */
typedef struct gpu_module gpu_module;
typedef struct gpu_function gpu_function;
typedef struct gpu_marker gpu_marker; /* the driver's event */

/* A compiled module, for the cache on disk. `data` is for free(). */
typedef struct gpu_binary {
    void *data;
    size_t bytes;
} gpu_binary;

/* How many blocks a launch has along each axis. */
typedef struct gpu_grid {
    int64_t x;
    int64_t y;
    int64_t z;
} gpu_grid;

typedef enum gpu_argument_kind { GPU_BUFFER, GPU_SCALAR, GPU_STRUCT } gpu_argument_kind;

/* An argument of a kernel. device/launch.h has functions that make them. */
typedef struct gpu_argument {
    gpu_argument_kind kind;
    size_t bytes;
    union {
        const void *address; /* of a buffer on the device, which may be NULL; or of a struct */
        int32_t i32;
        uint32_t u32;
        int64_t i64;
        uint64_t u64;
        float f32;
    } as;
} gpu_argument;

enum { GPU_MAX_ARGUMENTS = 64 };

/* Where the `bytes` of an argument's value lie, as cuLaunchKernel wants to know. */
static inline const void *gpu_argument_value(const gpu_argument *self) {
    return self->kind == GPU_STRUCT ? self->as.address : &self->as;
}

/* A batch of bfloat16 matrices on the device. Strides count elements. */
typedef struct gpu_matrix {
    const void *data;
    bool is_transposed;   /* it is column-major */
    int stride;           /* from one row to the next, or if it is transposed one column */
    int64_t batch_stride; /* 0 if one matrix serves all */
} gpu_matrix;

/* out [batches, rows, columns] = a [rows, depth] * b [depth, columns]. No size is 0. */
typedef struct gpu_product {
    gpu_matrix a;
    gpu_matrix b;
    void *out; /* float32, with all rows `out_stride` apart */
    int out_stride;
    bool accumulates; /* the product is added to `out` */
    int rows;
    int columns;
    int depth;
    int batches;
} gpu_product;

typedef struct gpu_driver {
    const char *name; /* as in a device's name */

    /* Counts the devices. False if the driver is not installed or does not start. */
    bool (*count)(int *count, failure *why);
    bool (*describe)(int index, gpu_properties *out, failure *why);

    /* Opens one of the counted devices. `close` comes after all that was made on it is freed. */
    bool (*open)(int index, gpu_stream **out, failure *why);
    void (*close)(gpu_stream *stream);

    /* Device memory is aligned to 256 bytes, and any address inside it may be used. Pinned memory
     * is the host's. Either is freed only when no queued work uses it, or the device is lost. */
    gpu_status (*allocate)(gpu_stream *stream, size_t bytes, void **out, failure *why);
    void (*free)(gpu_stream *stream, void *address);
    gpu_status (*allocate_pinned)(gpu_stream *stream, size_t bytes, void **out, failure *why);
    void (*free_pinned)(gpu_stream *stream, void *memory);

    /* Tells how much device memory nobody holds. NULL if the driver cannot. */
    gpu_status (*count_free)(gpu_stream *stream, int64_t *bytes, failure *why);

    /* These queue their work and return. The host's side lies in pinned memory, `bytes` is never 0,
     * and the two sides of a copy do not overlap. */
    gpu_status (*upload)(gpu_stream *stream, void *to, const void *from, size_t bytes,
                         failure *why);
    gpu_status (*download)(gpu_stream *stream, void *to, const void *from, size_t bytes,
                           failure *why);
    gpu_status (*copy)(gpu_stream *stream, void *to, const void *from, size_t bytes, failure *why);
    gpu_status (*zero)(gpu_stream *stream, void *to, size_t bytes, failure *why);

    /* Names whatever decides a binary besides its text: the compiler's version, its options and the
     * device's architecture. */
    phrase (*compiler)(gpu_stream *stream);

    /* Compiles and loads a text that includes nothing. `name` is for messages, and `why` takes the
     * start of the compiler's log. It leaves *binary empty if that is not worth keeping. */
    gpu_status (*build)(gpu_stream *stream, const char *name, const char *text, gpu_module **out,
                        gpu_binary *binary, failure *why);
    gpu_status (*load)(gpu_stream *stream, gpu_binary binary, gpu_module **out, failure *why);
    void (*unload)(gpu_stream *stream, gpu_module *module);

    /* Finds a kernel, which lasts as long as its module. */
    gpu_status (*find)(gpu_stream *stream, gpu_module *module, const char *name, gpu_function **out,
                       failure *why);

    /* Queues a kernel, with `threads` in each block. No axis of the grid is 0. */
    gpu_status (*launch)(gpu_stream *stream, gpu_function *function, gpu_grid grid, int threads,
                         const gpu_argument *arguments, int count, failure *why);

    /* Queues a product on the tensor cores, with the bits of the vendor's library. NULL if the
     * driver has no such library. */
    gpu_status (*multiply)(gpu_stream *stream, const gpu_product *product, failure *why);

    /* Makes an event that is done when all that has been queued is, and sees that the queue runs.
     */
    gpu_status (*event_record)(gpu_stream *stream, gpu_marker **out, failure *why);
    gpu_status (*event_query)(gpu_stream *stream, gpu_marker *event, bool *is_done, failure *why);
    gpu_status (*event_wait)(gpu_stream *stream, gpu_marker *event, failure *why);
    void (*event_free)(gpu_stream *stream, gpu_marker *event); /* done or not */
} gpu_driver;

extern const gpu_driver cuda_driver;
extern const gpu_driver opencl_driver;
