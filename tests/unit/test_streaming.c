/* The copy and the checksum with which an all-reduce takes in gradients. */
#include "kernels/streaming.h"
#include "support/support.h"

enum { WORDS = 100 };

static void draw_words(uint32_t *words) {
    for (int i = 0; i < WORDS; i++)
        words[i] = (uint32_t)draw_below(INT64_C(1) << 32) | 1;
}

TEST(a_copy_of_any_length_and_alignment_writes_just_its_words) {
    uint32_t from[WORDS];
    draw_words(from);
    for (size_t first = 0; first < 20; first++) {
        for (size_t count = 0; first + count < WORDS; count++) {
            uint32_t to[WORDS] = {0};
            uint32_t expected[WORDS] = {0};
            memcpy(expected + first, from + 1, count * sizeof *from);
            streaming_copy(to + first, from + 1, count * sizeof *from);
            if (memcmp(to, expected, sizeof to) != 0)
                ck_abort_msg("%zu words at %zu", count, first);
        }
    }
}

TEST(a_checksum_has_every_word_once) {
    uint32_t words[WORDS];
    draw_words(words);
    uint32_t expected = 0;
    for (size_t count = 0; count + 1 < WORDS; expected += words[++count])
        ck_assert_uint_eq(streaming_checksum(words + 1, count * sizeof *words), expected);
}
