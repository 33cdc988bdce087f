/* Reads lines without waiting for more than one, whichever way they end. */
#include "hptrain/generation/turn_reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "common/program/must.h"
#include "common/text/encoding.h"

static const size_t LONGEST_LINE = 4 * MIB;

/* A line ends at LF, CR LF or CR. It cannot wait to see what follows a CR, so an LF after one is
 * dropped at the start of the next line. False at the end of the input, and after an error. */
static bool read_line(hp_ctx *c, turn_reader *self) {
    self->length = 0;
    self->line++;
    int byte = getchar();
    if (byte == '\n' && self->is_after_return)
        byte = getchar();
    for (; byte != EOF && byte != '\n' && byte != '\r'; byte = getchar()) {
        if (self->length == LONGEST_LINE)
            return run_fail(c, HP_ERROR_FILE,
                            "line %" PRId64 " of standard input is longer than the limit of %s",
                            self->line, phrase_bytes((double)LONGEST_LINE).text) == HP_OK;
        self->text = must(array_reserve(self->text, &self->capacity, self->length + 1, 1));
        self->text[self->length++] = (char)byte;
    }
    self->is_after_return = byte == '\r';
    if (ferror(stdin))
        run_fail(c, HP_ERROR_FILE, "cannot read standard input: %s", strerror(errno));
    return hp_check(c) == HP_OK && (byte != EOF || self->length > 0);
}

static void drop_mark(turn_reader *self) {
    size_t mark = self->length > 0 ? utf8_mark_length(self->text, self->length) : 0;
    self->length -= mark;
    if (mark > 0)
        memmove(self->text, self->text + mark, self->length);
}

static bool is_blank(const turn_reader *self) {
    for (size_t i = 0; i < self->length; i++)
        if (self->text[i] != ' ' && self->text[i] != '\t')
            return false;
    return true;
}

static bool check_encoding(hp_ctx *c, const turn_reader *self) {
    bool has_nul = memchr(self->text, '\0', self->length) != NULL;
    if (has_nul || utf8_valid_length(self->text, self->length) < self->length)
        run_fail(c, HP_ERROR_ARGUMENT,
                 "line %" PRId64 " of standard input is not UTF-8%s; convert it with iconv",
                 self->line, has_nul ? ", and may be UTF-16" : "");
    return hp_check(c) == HP_OK;
}

bool turn_reader_next(hp_ctx *c, turn_reader *self, const char *prompt) {
    do {
        if (prompt)
            fputs(prompt, stderr);
        if (!read_line(c, self))
            return false;
        drop_mark(self);
    } while (is_blank(self));
    return check_encoding(c, self);
}

void turn_reader_destroy(turn_reader *self) {
    free(self->text);
}
