/* Normalizes text to NFC. It decomposes and composes with utf8proc, but sorts the combining marks
 * itself: utf8proc_map takes quadratic time over a run of them. */
#include "tokenizer/nfc.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "tokenizer/text_piece.h"

enum { FIRST_NON_ASCII = 0x80, LEAD_OF_FIRST_MARK = 0xCC };
enum { LONGEST_DECOMPOSITION = 4, FIRST_MARK = 0x300, STRAY_VOWEL = 0x11A7 };
static const utf8proc_option_t FORM = UTF8PROC_STABLE | UTF8PROC_COMPOSE;

/* Decomposes a text. Gives the number of code points, and stores them unless `points` is NULL. */
static size_t decompose(const char *text, size_t length, int32_t *points) {
    size_t count = 0;
    for (size_t at = 0; at < length;) {
        int32_t point;
        int32_t unused[LONGEST_DECOMPOSITION];
        at += (size_t)utf8proc_iterate((const uint8_t *)text + at, (utf8proc_ssize_t)(length - at),
                                       &point);
        count += (size_t)utf8proc_decompose_char(point, points ? points + count : unused,
                                                 LONGEST_DECOMPOSITION, FORM, NULL);
    }
    return count;
}

static int combining_class(int32_t point) {
    return point < FIRST_MARK ? 0 : utf8proc_get_property(point)->combining_class;
}

typedef struct combining_mark {
    int32_t point;
    uint32_t position;
} combining_mark;

static int compare_marks(const void *first, const void *second) {
    const combining_mark *a = first;
    const combining_mark *b = second;
    int by_class = combining_class(a->point) - combining_class(b->point);
    return by_class ? by_class : (a->position > b->position) - (a->position < b->position);
}

/* Marks of one class keep their order. */
static void sort_marks(hp_ctx *c, int32_t *points, size_t count) {
    combining_mark *marks = memory_array(c, count, sizeof *marks);
    if (!marks)
        return;
    for (size_t i = 0; i < count; i++)
        marks[i] = (combining_mark){.point = points[i], .position = (uint32_t)i};
    qsort(marks, count, sizeof *marks, compare_marks);
    for (size_t i = 0; i < count; i++)
        points[i] = marks[i].point;
    memory_free(c, marks);
}

static bool sort_each_run(hp_ctx *c, int32_t *points, size_t count) {
    for (size_t start = 0, end; start < count; start = end + 1) {
        for (end = start; end < count && combining_class(points[end]) > 0;)
            end++;
        if (end - start > 1)
            sort_marks(c, points + start, end - start);
    }
    return ctx_ok(c);
}

/* Turns the code points into UTF-8 in their own memory, and gives its length. utf8proc swallows
 * U+11A7 after a Hangul syllable. That joins with nothing, so each one begins a new part. */
static size_t compose(int32_t *points, size_t count) {
    uint8_t *text = (uint8_t *)points;
    size_t length = 0;
    for (size_t start = 0, end; start < count; start = end) {
        for (end = start + 1; end < count && points[end] != STRAY_VOWEL;)
            end++;
        utf8proc_ssize_t left =
            utf8proc_normalize_utf32(points + start, (utf8proc_ssize_t)(end - start), FORM);
        for (utf8proc_ssize_t i = 0; i < left; i++)
            length += (size_t)utf8proc_encode_char(points[start + (size_t)i], text + length);
    }
    return length;
}

static bool add_normal_form(hp_ctx *c, const char *text, size_t length, text_buffer *out) {
    size_t count = decompose(text, length, NULL);
    int32_t *points = memory_array(c, count + LONGEST_DECOMPOSITION, sizeof *points);
    if (points && sort_each_run(c, points, decompose(text, length, points)))
        text_buffer_add(c, out, (const char *)points, compose(points, count));
    memory_free(c, points);
    return ctx_ok(c);
}

/* A character below FIRST_MARK is normal, and joins with none before it. So only a run of the
 * others can change, with the character before it. */
bool nfc_normalize(hp_ctx *c, const char *text, size_t length, text_buffer *out) {
    size_t done = 0;
    text_buffer_reserve(c, out, length);
    for (size_t at = 0; at < length; at++) {
        if ((uint8_t)text[at] < LEAD_OF_FIRST_MARK)
            continue;
        size_t start = at > done ? start_of_character(text, at - 1) : at;
        while (at < length && (uint8_t)text[at] >= FIRST_NON_ASCII)
            at++;
        if (!text_buffer_add(c, out, text + done, start - done) ||
            !add_normal_form(c, text + start, at - start, out))
            return false;
        done = at;
    }
    return text_buffer_add(c, out, text + done, length - done);
}
