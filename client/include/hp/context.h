/* Contexts, errors, scopes and the random seed. */
#pragma once

#include "hp/base.h"

/* How a GPU multiplies matrices. HP_MATH_EXACT gives the CPU's bits. HP_MATH_FAST gives bfloat16
 * products on CUDA to the tensor cores, whose bits agree only among GPUs of one model. */
typedef enum hp_math { HP_MATH_EXACT = 0, HP_MATH_FAST = 1 } hp_math;

typedef struct hp_ctx_options {
    uint64_t size;
    uint64_t seed;
    /* The threads that run kernels. By default HP_THREADS, or else this worker's share of the CPUs
     * that it may use. */
    int64_t threads;
    /* Receives warnings. By default they go to standard error, and HP_LOG=error silences that. */
    void (*warn)(void *payload, const char *message);
    void *warn_payload;
    hp_destructor warn_destroy;
    /* Where activations are swapped to. By default HP_SWAP_DIR, or else /var/tmp. */
    const char *swap_folder;
    /* The context's own device, as by torch.set_default_device: new tensors and parameters are made
     * there. By default "cpu". "env" takes it from HP_DEVICE, which `hpctl run` sets for each
     * worker, and is "cpu" without that. */
    const char *device;
    int64_t math; /* an hp_math */
} hp_ctx_options;

typedef struct hp_memory_usage {
    uint64_t size;
    int64_t bytes; /* in use now, by tensors and everything else in the context */
    int64_t peak_bytes;
    int64_t system_requests; /* times that the allocator has had to ask the system for more */
    int64_t meta_bytes;      /* what the meta tensors would take */
    int64_t meta_peak_bytes;
} hp_memory_usage;

/* The library's version, as in "0.1.0". */
HP_API const char *hp_version(void);

/* Creates a context. It sets *out even if it fails, so that hp_error can tell why; destroy it in
 * either case. */
HP_API hp_status hp_ctx_create(const hp_ctx_options *options, hp_ctx **out);

/* Leaves the job, which fails if the context holds an error, and frees all that the context has. */
HP_API void hp_ctx_destroy(hp_ctx *c);

/* How many threads run the kernels. It can change when the context joins a job. */
HP_API int64_t hp_ctx_threads(hp_ctx *c);

/* Names the kernel family: "avx512", "avx2", "neon" or "plain". All compute the same bits. The text
 * lasts as long as the context; "" after an error. */
HP_API const char *hp_ctx_kernels(hp_ctx *c);

/* Fills *usage with the memory that the context uses now, and at its peak. */
HP_API hp_status hp_ctx_memory(hp_ctx *c, hp_memory_usage *usage);

/* Lowers both peaks to what is in use now. */
HP_API void hp_ctx_reset_peak(hp_ctx *c);

/* The status of the first error, or HP_OK. */
HP_API hp_status hp_check(const hp_ctx *c);

/* The text of the first error, or "". It lasts until the error is cleared. */
HP_API const char *hp_error(const hp_ctx *c);

/* Records an error of the caller's own, unless there is one already. Returns hp_check. */
HP_API hp_status hp_fail(hp_ctx *c, hp_status status, const char *message);

/* Lets the context work again. Poison handles stay useless, and a failed job stays failed. */
HP_API void hp_error_clear(hp_ctx *c);

/* Scopes nest. Ending one frees the tensors that it owns. The library opens its own around every
 * callback, so a program needs these only in loops of its own. */
HP_API void hp_scope_begin(hp_ctx *c);
HP_API void hp_scope_end(hp_ctx *c);

/* Ends the innermost scope, and gives a handle to `result` in the scope around it. */
HP_API hp_tensor hp_scope_return(hp_ctx *c, hp_tensor result);

/* Frees a scope's handle early. NULL is ignored. */
HP_API void hp_drop(hp_ctx *c, hp_tensor t);

/* A second handle to `t` that no scope owns. It lasts until hp_release, which ignores NULL. */
HP_API hp_tensor hp_keep(hp_ctx *c, hp_tensor t);
HP_API void hp_release(hp_ctx *c, hp_tensor kept);

/* Restarts the random numbers. A draw depends on the seed, the module that makes it and how many
 * that module has made; inside a trainer also on the step and micro-batch. It never depends on the
 * rank or the threads. */
HP_API void hp_ctx_set_seed(hp_ctx *c, uint64_t seed);
