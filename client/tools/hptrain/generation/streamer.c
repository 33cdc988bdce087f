/* Prints tokens' bytes without splitting a character, and ends at a stop text. */
#include "hptrain/generation/streamer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "common/program/must.h"
#include "common/text/encoding.h"

enum { LONGEST_CHARACTER = 4, CONTINUATION_BYTE = 0x80 };
static const char REPLACEMENT[] = "\uFFFD";

/* How many bytes at the end of a text begin a UTF-8 character without completing it. */
static size_t count_unfinished(const char *text, size_t length) {
    for (size_t back = 1; back < LONGEST_CHARACTER && back <= length; back++) {
        size_t leading_ones =
            (size_t)__builtin_clz(~((unsigned)(uint8_t)text[length - back] << 24));
        if (leading_ones != 1)
            return leading_ones > back ? back : 0;
    }
    return 0;
}

/* How many of the unprinted bytes at the end are a start of the stop text. */
static size_t count_start_of_stop(const streamer *self) {
    size_t count = self->stop ? strnlen(self->stop, self->length - self->printed) : 0;
    while (count > 0 && memcmp(self->text + self->length - count, self->stop, count) != 0)
        count--;
    return count;
}

static void print_until(hp_ctx *c, streamer *self, size_t end) {
    if (end <= self->printed)
        return;
    size_t count = end - self->printed;
    if (!self->is_silent && hp_check(c) == HP_OK) {
        char *copy = memcpy(must_allocate(count + 1, 1), self->text + self->printed, count);
        text_make_printable(copy, count, "\n\t");
        fwrite(copy, 1, count, stdout);
        free(copy);
        run_flush_output(c);
    }
    self->printed = end;
}

bool streamer_add(hp_ctx *c, streamer *self, const char *bytes, size_t count) {
    self->text = must(array_reserve(self->text, &self->capacity, self->length + count + 1, 1));
    memcpy(self->text + self->length, bytes, count);
    self->length += count;
    const char *stop = self->stop ? memmem(self->text + self->printed, self->length - self->printed,
                                           self->stop, strlen(self->stop))
                                  : NULL;
    if (stop) {
        self->length = (size_t)(stop - self->text);
        return false;
    }
    size_t end = self->length - count_start_of_stop(self);
    print_until(c, self, end - count_unfinished(self->text, end));
    return true;
}

void streamer_finish(hp_ctx *c, streamer *self) {
    print_until(c, self, self->length);
    if (self->is_silent || hp_check(c) != HP_OK)
        return;
    putchar('\n');
    run_flush_output(c);
}

/* One U+FFFD stands for a byte, or for the longest start of a character that is cut short. */
static size_t measure_invalid(const char *text, size_t length) {
    size_t count = length < LONGEST_CHARACTER ? length : LONGEST_CHARACTER - 1;
    for (; count > 1; count--) {
        char completed[LONGEST_CHARACTER];
        memset(completed, CONTINUATION_BYTE, sizeof completed);
        memcpy(completed, text, count);
        if (utf8_valid_length(completed, sizeof completed) > count)
            break;
    }
    return count;
}

char *streamer_decode(const streamer *self, size_t *length) {
    char *decoded = must_allocate(self->length * strlen(REPLACEMENT) + 1, 1);
    char *end = decoded;
    for (size_t at = 0; at < self->length;) {
        size_t valid = utf8_valid_length(self->text + at, self->length - at);
        end = mempcpy(end, self->text + at, valid);
        at += valid;
        if (at < self->length) {
            end = stpcpy(end, REPLACEMENT);
            at += measure_invalid(self->text + at, self->length - at);
        }
    }
    *length = (size_t)(end - decoded);
    return decoded;
}

void streamer_destroy(streamer *self) {
    free(self->text);
}
