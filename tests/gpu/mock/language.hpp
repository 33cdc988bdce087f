/* What NVRTC gives a kernel, for a host's C++ compiler. Blocks run one after another. A block's
 * threads are coroutines, which take turns from one barrier to the next. It includes no header that
 * declares the fixed-width integers, as the dialect does that. */
#pragma once

#include <ucontext.h>

#include "kernel.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __launch_bounds__(...)

#define MOCK_VECTORS(name, type)                                      \
    struct alignas(8) name##2 { type x, y; };                         \
    struct alignas(16) name##4 { type x, y, z, w; };                  \
    inline name##2 make_##name##2(type x, type y) { return {x, y}; } \
    inline name##4 make_##name##4(type x, type y, type z, type w) { return {x, y, z, w}; }
MOCK_VECTORS(float, float)
MOCK_VECTORS(int, int)
MOCK_VECTORS(uint, unsigned)

static struct { unsigned x, y, z; } threadIdx, blockIdx, gridDim;

#define fmaf __builtin_fmaf
#define sqrtf __builtin_sqrtf
#define fabsf __builtin_fabsf
#define floorf __builtin_floorf
#define ceilf __builtin_ceilf
#define truncf __builtin_truncf
#define rintf __builtin_rintf
#define copysignf __builtin_copysignf
#define isnan __builtin_isnan
#define isinf __builtin_isinf
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))

inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }

#define MOCK_ATOMIC(name, result)                  \
    template <class T, class U> T name(T *at, U u) { \
        T old = *at, value = u;                    \
        *at = result;                              \
        return old;                                \
    }
MOCK_ATOMIC(atomicAdd, old + value)
MOCK_ATOMIC(atomicMax, max(old, value))
MOCK_ATOMIC(atomicMin, min(old, value))
MOCK_ATOMIC(atomicOr, old | value)

namespace mock {

inline float cvt(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short cvt(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }

enum { MOST_THREADS = 1024, STACK_BYTES = 64 << 10 };

static ucontext_t scheduler, coroutines[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static void (*call_kernel)(const void *const *);
static const void *const *parameters;
static bool has_barriers;
static unsigned finished;

static void run_thread() {
    call_kernel(parameters);
    finished++;
}

static void start_coroutine(unsigned index) {
    getcontext(&coroutines[index]);
    coroutines[index].uc_stack = {stacks[index], 0, STACK_BYTES};
    coroutines[index].uc_link = &scheduler;
    makecontext(&coroutines[index], run_thread, 0);
}

static void resume(unsigned index) {
    threadIdx.x = index;
    swapcontext(&scheduler, &coroutines[index]);
}

/* All threads of a block must meet the same barriers. So if the first meets none, the others need
 * no stacks of their own. */
static void run_block(unsigned threads) {
    finished = 0;
    has_barriers = true;
    start_coroutine(0);
    resume(0);
    has_barriers = finished == 0;
    for (unsigned i = 1; i < threads; i++) {
        threadIdx.x = i;
        if (has_barriers)
            start_coroutine(i), resume(i);
        else
            run_thread();
    }
    while (finished == 0) {
        for (unsigned i = threads; i-- > 0;)
            resume(i);
    }
    if (finished != threads)
        __builtin_trap();
}

template <size_t... I> struct indices {};

template <auto kernel> struct entry;

template <class... P, void (*kernel)(P...)> struct entry<kernel> {
    template <size_t... I> static void call_with(const void *const *values, indices<I...>) {
        kernel(*(const P *)values[I]...);
    }

    static void call(const void *const *values) {
        call_with(values, indices<__integer_pack(sizeof...(P))...>());
    }

    static void run(const unsigned *grid, unsigned threads, const void *const *values) {
        call_kernel = call;
        parameters = values;
        gridDim = {grid[0], grid[1], grid[2]};
        for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
            for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
                for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
                    run_block(threads);
    }

    static constexpr mock_kernel describe(unsigned threads, unsigned = 0) {
        return {threads, sizeof...(P), {sizeof(P)...}, run};
    }
};

} // namespace mock

inline void __syncthreads() {
    if (!mock::has_barriers)
        __builtin_trap();
    swapcontext(&mock::coroutines[threadIdx.x], &mock::scheduler);
}

/* The arguments after the name are those of the kernel's launch bounds. */
#define MOCK_KERNEL(name, ...)                                                       \
    extern "C" __attribute__((visibility("default"))) const mock_kernel mock_kernel_##name = \
        mock::entry<name>::describe(__VA_ARGS__);
