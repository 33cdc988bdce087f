/* The dialect in which a kernel is written once, to build as OpenCL C 1.2 and as CUDA C. It comes
 * before every source. Its words are CUDA's and C's, and HP_GPU tells a shared header where it is.
 *
 *     KERNEL(256) scale(BUFFER(out), READ_ONLY(x), float factor, int64_t count) {
 *         BIND(float, out);
 *         BIND(const float, x);
 *         int64_t i = (int64_t)block_x() * 256 + thread_index();
 *         if (i < count)
 *             out[i] = x[i] * factor;
 *     }
 *
 * KERNEL(threads)           Begins a kernel. A block has one dimension, and exactly that size.
 * KERNEL_BOUNDS(threads, n) The same, with few enough registers for n blocks on a multiprocessor.
 * BUFFER(name)              A parameter that takes a device address, or NULL.
 * READ_ONLY(name)           The same, for memory that nothing writes during the launch.
 * BIND(type, name)          Declares `GLOBAL type *name` for such a parameter.
 * DEVICE                    Begins any other function.
 * GLOBAL, LOCAL             Qualify what a pointer points to: device memory, or shared memory.
 * SHARED                    Declares shared memory, in a kernel's outermost block.
 * CONSTANT                  Declares a table outside functions, and CONSTANT_DATA points to one.
 *
 * Both compilers round +, -, *, /, sqrtf and fmaf correctly, keep subnormals, and fuse nothing. */
#pragma once

#ifdef __OPENCL_VERSION__

#pragma OPENCL FP_CONTRACT OFF

typedef long int64_t;
typedef unsigned long uint64_t;

#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define KERNEL_BOUNDS(threads, blocks) KERNEL(threads)
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define CONSTANT __constant
#define CONSTANT_DATA __constant
#define RESTRICT restrict

/* OpenCL passes whole buffers, so an address arrives as a buffer and an offset. */
#define BUFFER(name) __global char *name##_buffer, int64_t name##_offset
#define READ_ONLY(name) const __global char *name##_buffer, int64_t name##_offset
#define BIND(type, name) __global type *name = (__global type *)(name##_buffer + name##_offset)

#define thread_index() ((int)get_local_id(0))
#define block_x() ((int)get_group_id(0))
#define block_y() ((int)get_group_id(1))
#define block_z() ((int)get_group_id(2))
#define grid_x() ((int)get_num_groups(0))
#define grid_y() ((int)get_num_groups(1))
#define grid_z() ((int)get_num_groups(2))
#define sync_threads() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define make_float2(x, y) ((float2)(x, y))
#define make_float4(x, y, z, w) ((float4)(x, y, z, w))
#define make_uint2(x, y) ((uint2)(x, y))
#define make_uint4(x, y, z, w) ((uint4)(x, y, z, w))

#define fmaf(a, b, c) fma((float)(a), (float)(b), (float)(c))
#define sqrtf(x) sqrt((float)(x))
#define fabsf(x) fabs((float)(x))
#define floorf(x) floor((float)(x))
#define ceilf(x) ceil((float)(x))
#define truncf(x) trunc((float)(x))
#define rintf(x) rint((float)(x))
#define float_to_bits(x) as_uint((float)(x))
#define float_from_bits(bits) as_float((unsigned)(bits))
#define leading_zeros(x) ((int)clz((unsigned)(x)))

/* On 32-bit integers in device or shared memory. They give the value that was there. */
#define atomicAdd atomic_add
#define atomicMax atomic_max
#define atomicMin atomic_min
#define atomicOr atomic_or

DEVICE float float16_to_float(unsigned short x) {
    return vload_half(0, (const half *)&x);
}

DEVICE unsigned short float16_from_number(float x) {
    unsigned short bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return bits;
}

#else /* CUDA */

typedef long long int64_t;
typedef unsigned long long uint64_t;

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define KERNEL_BOUNDS(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define DEVICE static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define CONSTANT static __device__ const
#define CONSTANT_DATA const
#define RESTRICT __restrict__

#define BUFFER(name) char *name##_buffer
#define READ_ONLY(name) const char *__restrict__ name##_buffer
#define BIND(type, name) type *name = (type *)name##_buffer

#define thread_index() ((int)threadIdx.x)
#define block_x() ((int)blockIdx.x)
#define block_y() ((int)blockIdx.y)
#define block_z() ((int)blockIdx.z)
#define grid_x() ((int)gridDim.x)
#define grid_y() ((int)gridDim.y)
#define grid_z() ((int)gridDim.z)
#define sync_threads() __syncthreads()

#define float_to_bits(x) __float_as_uint(x)
#define float_from_bits(bits) __uint_as_float(bits)
#define leading_zeros(x) __clz((int)(x))

#define INFINITY __uint_as_float(0x7F800000U)
#define NAN __uint_as_float(0x7FC00000U)
#define FLT_MAX 0x1.fffffep127F
#define FLT_MIN 0x1p-126F

DEVICE float float16_to_float(unsigned short x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}

DEVICE unsigned short float16_from_number(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

#endif

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;

#define INT32_MAX 0x7FFFFFFF
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 0xFFFFFFFFU
#define INT64_MAX ((int64_t)0x7FFFFFFFFFFFFFFF)
#define INT64_MIN (-INT64_MAX - 1)
#ifndef NULL
#define NULL 0
#endif

#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The rest is as in common/macros.h and common/half.h. */

DEVICE int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

DEVICE int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

DEVICE float bfloat16_to_float(uint16_t x) {
    return float_from_bits((uint32_t)x << 16);
}

DEVICE uint16_t bfloat16_from_float(float x) {
    uint32_t bits = float_to_bits(x);
    return (uint16_t)(isnan(x) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

DEVICE uint16_t float16_from_float(float x) {
    return isnan(x) ? (uint16_t)0x7E00 : float16_from_number(x);
}
