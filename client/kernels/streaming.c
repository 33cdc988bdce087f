/* The loops of a copy that goes past the cache, and of a checksum. */
#include "kernels/streaming.h"

#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>

enum { CACHE_LINE = 64, AHEAD = 32 * CACHE_LINE };

void streaming_copy(void *to, const void *from, size_t bytes) {
    char *target = to;
    const char *source = from;
    size_t done = -(uintptr_t)to % CACHE_LINE < bytes ? -(uintptr_t)to % CACHE_LINE : bytes;
    memcpy(target, source, done);
    for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
        __builtin_prefetch(source + done + AHEAD, 0, 2);
        for (size_t at = done; at < done + CACHE_LINE; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(target + at),
                             _mm_loadu_si128((const __m128i_u *)(source + at)));
    }
    memcpy(target + done, source + done, bytes - done);
    _mm_sfence(); /* no lock or atomic orders these stores */
}
#else
/* Arm's cores find out by themselves that whole lines are written. */
void streaming_copy(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
}
#endif

uint32_t streaming_checksum(const void *words, size_t bytes) {
    typedef uint32_t any_word __attribute__((aligned(1), may_alias));
    typedef uint32_t four_words __attribute__((vector_size(16), aligned(1), may_alias));
    const char *next = words;
    four_words lanes = {0};
    for (; bytes >= 4 * sizeof lanes; bytes -= 4 * sizeof lanes, next += 4 * sizeof lanes) {
        const four_words *line = (const four_words *)next;
        lanes += (line[0] + line[1]) + (line[2] + line[3]);
    }
    uint32_t sum = lanes[0] + lanes[1] + lanes[2] + lanes[3];
    for (size_t i = 0; i < bytes / sizeof sum; i++)
        sum += ((const any_word *)next)[i];
    return sum;
}
