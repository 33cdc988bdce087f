/* A stand-in for libcuda, NVRTC and cuBLAS, in one library, by which the CUDA driver and the CUDA
 * half of the kernels' dialect run on a machine without a GPU. It follows NVIDIA's documentation,
 * and cannot show where the real libraries do otherwise.
 *
 * It is as strict and as lazy as CUDA may be. A call that breaks a rule aborts, and so does a
 * context that ends with a leak. The host cannot touch device memory. Queued work runs only when
 * somebody waits for it. Kernels are compiled as C++ for the host, and run with CUDA's rules of
 * alignment.
 *
 * MOCK_CUDA_VERSION        the driver's, as cuDriverGetVersion gives it; 13000
 * MOCK_CUDA_ARCHITECTURE   the GPUs'; 90
 * MOCK_CUDA_TAKEN          the bytes that cuMemGetInfo says other programs hold; 0
 * MOCK_CUDA_FAULT          FUNCTION=CODE: that function fails with that code while this is set */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#include "device/cuda/abi.h"
#pragma GCC visibility pop

/* Aborts unless the caller has kept the rule. */
#define REQUIRE(condition, rule) ((condition) ? (void)0 : mock_abort(__func__, rule))
_Noreturn void mock_abort(const char *function, const char *rule);

/* The error that MOCK_CUDA_FAULT gives a function, or 0. */
int mock_fault(const char *function);

#define MOCK_MEMORY_BYTES ((size_t)8 << 30) /* of each GPU */

int mock_architecture(void);

/* Takes the lock that guards everything below, and requires a current context. It gives the
 * function's fault, or the error of a context that is lost. */
CUresult mock_enter(const char *function);
void mock_leave(const CUresult *unused);

/* Opens a function that needs a context. The lock is held until it returns. */
#define MOCK_ENTER()                                                                   \
    __attribute__((cleanup(mock_leave))) CUresult entry_result = mock_enter(__func__); \
    if (entry_result != CUDA_SUCCESS)                                                  \
    return entry_result

/* Counts the current context's objects, of which none may be left when it ends. */
void mock_count_objects(int change);

/* Whether the range lies in one allocation of device memory, or of pinned memory. */
bool mock_is_on_device(const void *address, size_t bytes);
bool mock_is_pinned(const void *address, size_t bytes);

/* Lets this process read and write device memory, or stops it. */
void mock_expose_memory(bool is_exposed);

/* Queues work on a stream, with a copy of its arguments. */
void mock_enqueue(CUstream stream, void (*run)(const void *arguments), const void *arguments,
                  size_t bytes);
