/* What the mock's libcuda knows of a kernel that its NVRTC has compiled. It is C and C++. */
#pragma once

#include <stddef.h>

enum { MOCK_MAX_PARAMETERS = 64 };

/* A module exports one for each kernel, as mock_kernel_NAME. */
typedef struct mock_kernel {
    unsigned threads; /* of its launch bounds */
    int parameter_count;
    size_t parameter_bytes[MOCK_MAX_PARAMETERS];
    void (*run)(const unsigned *grid, unsigned threads, const void *const *parameters);
} mock_kernel;

/* The start of what stands for a cubin or for PTX. A shared library follows. */
typedef struct mock_image {
    char magic[8];
    int architecture;
    int is_ptx;
    size_t library_bytes;
} mock_image;

#define MOCK_IMAGE_MAGIC "no cubin"
