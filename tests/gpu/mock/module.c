/* The mock's modules, which are shared libraries, and its launches. */
#include <dlfcn.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernel.h"
#include "mock.h"

enum { PARAMETER_SPACE = 4096, LARGEST_GRID_YZ = 65535 };

/* A cubin runs only on its own architecture, and PTX on any later one too. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    MOCK_ENTER();
    if (memcmp(image, MOCK_IMAGE_MAGIC, strlen(MOCK_IMAGE_MAGIC)) != 0)
        return CUDA_ERROR_INVALID_IMAGE;
    mock_image header;
    memcpy(&header, image, sizeof header);
    if (header.architecture > mock_architecture() ||
        (!header.is_ptx && header.architecture != mock_architecture()))
        return CUDA_ERROR_NO_BINARY_FOR_GPU;

    char path[] = "/tmp/mock-cuda-XXXXXX";
    int file = mkstemp(path);
    REQUIRE(write(file, (const char *)image + sizeof header, header.library_bytes) ==
                (ssize_t)header.library_bytes,
            "/tmp must have room");
    close(file);
    *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    unlink(path);
    REQUIRE(*module, dlerror());
    mock_count_objects(1);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    MOCK_ENTER();
    dlclose(module);
    mock_count_objects(-1);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    MOCK_ENTER();
    char symbol[256];
    snprintf(symbol, sizeof symbol, "mock_kernel_%s", name);
    *function = dlsym(module, symbol);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

typedef struct mock_launch {
    const mock_kernel *kernel;
    unsigned grid[3];
    unsigned threads;
    size_t offsets[MOCK_MAX_PARAMETERS];
    alignas(max_align_t) char space[PARAMETER_SPACE];
} mock_launch;

static void run_launch(const void *arguments) {
    const mock_launch *launch = arguments;
    const void *parameters[MOCK_MAX_PARAMETERS];
    for (int i = 0; i < launch->kernel->parameter_count; i++)
        parameters[i] = launch->space + launch->offsets[i];
    launch->kernel->run(launch->grid, launch->threads, parameters);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    MOCK_ENTER();
    const mock_kernel *kernel = (const mock_kernel *)function;
    REQUIRE(grid_x > 0 && grid_y > 0 && grid_z > 0, "the grid must not be empty");
    REQUIRE(grid_x <= INT32_MAX && grid_y <= LARGEST_GRID_YZ && grid_z <= LARGEST_GRID_YZ,
            "the grid is too large");
    REQUIRE(block_x == kernel->threads && block_y == 1 && block_z == 1,
            "a block must have the size of the kernel's launch bounds");
    REQUIRE(shared_bytes == 0 && !extra, "the mock has only static shared memory and parameters");

    mock_launch launch = {.kernel = kernel, .grid = {grid_x, grid_y, grid_z}, .threads = block_x};
    size_t used = 0;
    for (int i = 0; i < kernel->parameter_count; i++) {
        size_t bytes = kernel->parameter_bytes[i];
        REQUIRE(used + bytes <= PARAMETER_SPACE, "the parameters are too large");
        launch.offsets[i] = used;
        memcpy(launch.space + used, parameters[i], bytes);
        used += (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    }
    mock_enqueue(stream, run_launch, &launch, offsetof(mock_launch, space) + used);
    return CUDA_SUCCESS;
}
