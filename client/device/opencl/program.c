/* Builds OpenCL's programs, and launches their kernels. */
#include <stdlib.h>

#include "device/opencl/stream.h"
#include "device/signal_guard.h"

typedef struct opencl_function {
    struct opencl_function *next;
    cl_kernel kernel;
    cl_uint parameter_count;
} opencl_function;

typedef struct opencl_module {
    cl_program program;
    opencl_function *functions;
} opencl_module;

static void append_build_log(const opencl_stream *self, cl_program program, failure *why) {
    size_t bytes = 0;
    self->cl->GetProgramBuildInfo(program, self->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log && self->cl->GetProgramBuildInfo(program, self->device, CL_PROGRAM_BUILD_LOG, bytes,
                                             log, NULL) == CL_SUCCESS)
        text_append(why->text, sizeof why->text, ": %s", log);
    free(log);
}

/* Builds a program into a module, or releases it. */
static gpu_status finish_module(opencl_stream *self, const char *name, cl_program program,
                                gpu_module **out, failure *why) {
    opencl_module *made = calloc(1, sizeof *made);
    cl_int result = CL_OUT_OF_HOST_MEMORY;
    if (made) {
        signal_guard guard;
        signal_guard_begin(&guard);
        result = self->cl->BuildProgram(program, 1, &self->device, self->build_options, NULL, NULL);
        signal_guard_end(&guard);
    }
    if (result == CL_SUCCESS) {
        made->program = program;
        *out = (gpu_module *)made;
        return GPU_OK;
    }
    gpu_status status = opencl_status(result, "clBuildProgram", why);
    if (result == CL_BUILD_PROGRAM_FAILURE) {
        failure_format(why, "%s does not compile", name);
        append_build_log(self, program, why);
    }
    self->cl->ReleaseProgram(program);
    free(made);
    return status;
}

/* Empty if the driver gives none. */
static gpu_binary read_binary(const opencl_stream *self, cl_program program) {
    gpu_binary binary = {0};
    if (self->cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof binary.bytes,
                                 &binary.bytes, NULL) == CL_SUCCESS &&
        binary.bytes > 0)
        binary.data = malloc(binary.bytes);
    if (binary.data && self->cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary.data,
                                                (void *)&binary.data, NULL) == CL_SUCCESS)
        return binary;
    free(binary.data);
    return (gpu_binary){0};
}

gpu_status opencl_build(gpu_stream *stream, const char *name, const char *text, gpu_module **out,
                        gpu_binary *binary, failure *why) {
    opencl_stream *self = opencl_stream_of(stream);
    cl_int result = CL_SUCCESS;
    cl_program program = self->cl->CreateProgramWithSource(self->context, 1, &text, NULL, &result);
    if (result != CL_SUCCESS)
        return opencl_status(result, "clCreateProgramWithSource", why);
    gpu_status status = finish_module(self, name, program, out, why);
    if (status == GPU_OK && !self->keeps_own_cache)
        *binary = read_binary(self, program);
    return status;
}

gpu_status opencl_load_binary(gpu_stream *stream, gpu_binary binary, gpu_module **out,
                              failure *why) {
    opencl_stream *self = opencl_stream_of(stream);
    const unsigned char *data = binary.data;
    cl_int result = CL_SUCCESS;
    cl_program program = self->cl->CreateProgramWithBinary(self->context, 1, &self->device,
                                                           &binary.bytes, &data, NULL, &result);
    if (result != CL_SUCCESS)
        return opencl_status(result, "clCreateProgramWithBinary", why);
    return finish_module(self, "a cached binary", program, out, why);
}

void opencl_unload(gpu_stream *stream, gpu_module *module) {
    const opencl_api *cl = opencl_stream_of(stream)->cl;
    opencl_module *unloaded = (opencl_module *)module;
    for (opencl_function *f = unloaded->functions, *next; f; f = next) {
        next = f->next;
        cl->ReleaseKernel(f->kernel);
        free(f);
    }
    cl->ReleaseProgram(unloaded->program);
    free(unloaded);
}

/* A launch with too much shared memory would fail with the code that a lost device gives. */
static bool check_shared_memory(const opencl_stream *self, cl_kernel kernel, const char *name,
                                failure *why) {
    cl_ulong needed = 0;
    cl_ulong present = 0;
    self->cl->GetKernelWorkGroupInfo(kernel, self->device, CL_KERNEL_LOCAL_MEM_SIZE, sizeof needed,
                                     &needed, NULL);
    self->cl->GetDeviceInfo(self->device, CL_DEVICE_LOCAL_MEM_SIZE, sizeof present, &present, NULL);
    return needed <= present ||
           FAIL(why, "the kernel %s needs %s of local memory, and the device has %s", name,
                phrase_bytes((double)needed).text, phrase_bytes((double)present).text);
}

gpu_status opencl_find(gpu_stream *stream, gpu_module *module, const char *name, gpu_function **out,
                       failure *why) {
    const opencl_stream *self = opencl_stream_of(stream);
    opencl_module *in = (opencl_module *)module;
    opencl_function *made = calloc(1, sizeof *made);
    cl_int result = CL_OUT_OF_HOST_MEMORY;
    if (made)
        made->kernel = self->cl->CreateKernel(in->program, name, &result);
    if (result != CL_SUCCESS) {
        free(made);
        return opencl_status(result, phrase_format("clCreateKernel(%s)", name).text, why);
    }
    made->next = in->functions;
    in->functions = made;
    *out = (gpu_function *)made;
    if (!check_shared_memory(self, made->kernel, name, why))
        return GPU_REFUSED;
    result = self->cl->GetKernelInfo(made->kernel, CL_KERNEL_NUM_ARGS, sizeof made->parameter_count,
                                     &made->parameter_count, NULL);
    return opencl_status(result, "clGetKernelInfo", why);
}

/* ---- Launching ---- */

/* Sets the parameters from *next on, and moves that past them. A buffer is two: see dialect.cl. */
static gpu_status set_argument(const opencl_stream *self, cl_kernel kernel,
                               const gpu_argument *argument, cl_uint *next, failure *why) {
    if (argument->kind != GPU_BUFFER)
        return opencl_status(self->cl->SetKernelArg(kernel, (*next)++, argument->bytes,
                                                    gpu_argument_value(argument)),
                             "clSetKernelArg", why);
    opencl_place place = {0};
    if (argument->as.address && !opencl_locate(self, argument->as.address, 0, &place, why))
        return GPU_REFUSED;
    int64_t offset = (int64_t)place.offset;
    cl_int result =
        self->cl->SetKernelArg(kernel, (*next)++, sizeof(cl_mem), (const void *)&place.buffer);
    if (result == CL_SUCCESS)
        result = self->cl->SetKernelArg(kernel, (*next)++, sizeof offset, &offset);
    return opencl_status(result, "clSetKernelArg", why);
}

static gpu_status set_arguments(const opencl_stream *self, const opencl_function *function,
                                const gpu_argument *arguments, int count, failure *why) {
    cl_uint parameters = 0;
    for (int i = 0; i < count; i++)
        parameters += arguments[i].kind == GPU_BUFFER ? 2 : 1;
    if (parameters != function->parameter_count) {
        failure_format(why, "the %d arguments do not match the parameters", count);
        return GPU_REFUSED;
    }
    cl_uint next = 0;
    for (int i = 0; i < count; i++) {
        gpu_status status = set_argument(self, function->kernel, &arguments[i], &next, why);
        if (status != GPU_OK) {
            text_append(why->text, sizeof why->text, " in arguments[%d]", i);
            return status;
        }
    }
    return GPU_OK;
}

gpu_status opencl_launch(gpu_stream *stream, gpu_function *function, gpu_grid grid, int threads,
                         const gpu_argument *arguments, int count, failure *why) {
    const opencl_stream *self = opencl_stream_of(stream);
    const opencl_function *launched = (const opencl_function *)function;
    gpu_status status = set_arguments(self, launched, arguments, count, why);
    if (status != GPU_OK)
        return status;
    const size_t block[] = {(size_t)threads, 1, 1};
    const size_t whole[] = {(size_t)grid.x * (size_t)threads, (size_t)grid.y, (size_t)grid.z};
    cl_int result = self->cl->EnqueueNDRangeKernel(self->queue, launched->kernel, COUNT_OF(whole),
                                                   NULL, whole, block, 0, NULL, NULL);
    return opencl_status(result, "clEnqueueNDRangeKernel", why);
}
