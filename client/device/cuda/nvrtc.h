/* Compiles CUDA C with NVRTC, which needs no GPU. An architecture is a compute capability without
 * its point: 90 for an H100. */
#pragma once

#include "device/cuda/abi.h"
#include "device/cuda/toolkit.h"
#include "device/driver.h"

#define NVRTC_FUNCTIONS(X)       \
    X(nvrtcCompileProgram)       \
    X(nvrtcCreateProgram)        \
    X(nvrtcDestroyProgram)       \
    X(nvrtcGetCUBIN)             \
    X(nvrtcGetCUBINSize)         \
    X(nvrtcGetErrorString)       \
    X(nvrtcGetNumSupportedArchs) \
    X(nvrtcGetPTX)               \
    X(nvrtcGetPTXSize)           \
    X(nvrtcGetProgramLog)        \
    X(nvrtcGetProgramLogSize)    \
    X(nvrtcGetSupportedArchs)    \
    X(nvrtcVersion)

/* A compiler for one architecture. It needs no closing. */
typedef struct nvrtc {
    NVRTC_FUNCTIONS(TOOLKIT_FIELD)
    int major;
    int minor;
    int architecture;
    /* The GPU is newer than this NVRTC, which so compiles for an older one, to PTX. The driver
     * makes machine code of that as it loads it. */
    bool emits_ptx;
} nvrtc;

/* Loads the newest NVRTC that can compile for `architecture` and is not of a later CUDA than
 * `newest_major`, whose machine code the driver would refuse. */
bool nvrtc_open(nvrtc *out, int newest_major, int architecture, failure *why);

/* Names the version, the target and the options. */
phrase nvrtc_describe(const nvrtc *self);

/* Compiles a text that includes nothing, with the options that exact arithmetic needs. `name` is
 * for messages. Unless `report` is NULL, it gets the log with ptxas's counts of registers and
 * spills, for free(). */
bool nvrtc_compile(const nvrtc *self, const char *name, const char *text, gpu_binary *out,
                   char **report, failure *why);
