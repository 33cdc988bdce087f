/* Finds NVIDIA's libraries at run time, and fills tables with their functions.
 *
 *     #define FUNCTIONS(X) X(nvrtcVersion) X(nvrtcGetErrorString)
 *     struct { FUNCTIONS(TOOLKIT_FIELD) } table;
 *
 *     toolkit_lookup from = {.library = toolkit_open("libnvrtc.so.13")};
 *     table = (__typeof__(table)){FUNCTIONS(TOOLKIT_FIND)};
 */
#pragma once

/* The versions of CUDA, newest first, are tried down to this one. */
enum { TOOLKIT_OLDEST_MAJOR = 12 };

/* Opens a library of the CUDA toolkit for good, or gives NULL. It looks under CUDA_HOME and
 * CUDA_PATH, where the dynamic loader does, beside each folder of PATH (which finds a conda
 * environment, and the wheels that come with PyTorch), and last under /usr/local/cuda. */
void *toolkit_open(const char *soname);

typedef struct toolkit_lookup {
    void *library;
    const char *missing; /* a name that was not found, or NULL */
} toolkit_lookup;

/* The function of that name. Without one it sets `missing`, and gives NULL. */
void *toolkit_find(toolkit_lookup *self, const char *name);

/* A table's field for a function of abi.h, and its initializer, out of a lookup named `from`. */
#define TOOLKIT_FIELD(name) __typeof__(name) *(name);
#define TOOLKIT_FIND(name) .name = toolkit_find(&from, #name),
