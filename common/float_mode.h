/* Sets the thread's floating-point mode for a stretch of work, so that no result depends on the
 * mode of the program that called us. FLOAT_MODE_IEEE rounds to nearest, keeps subnormals and
 * traps nothing. */
#pragma once

#include <stdint.h>

typedef uint64_t float_mode;

#if defined(__x86_64__)
#include <xmmintrin.h>

/* MXCSR: every exception masked. */
enum { FLOAT_MODE_IEEE = 0x1F80 };

static inline float_mode float_mode_get(void) {
    return _mm_getcsr();
}

static inline void float_mode_set(float_mode mode) {
    _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
/* FPCR: the default. */
enum { FLOAT_MODE_IEEE = 0 };

static inline float_mode float_mode_get(void) {
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#error "hpd runs on x86-64 and AArch64"
#endif

/* Sets the mode, and returns the one to put back with float_mode_set. */
static inline float_mode float_mode_enter(float_mode mode) {
    float_mode before = float_mode_get();
    float_mode_set(mode);
    return before;
}
