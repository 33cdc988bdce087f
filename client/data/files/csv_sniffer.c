/* Recognizes CSV and TSV: rows of as many fields each, usually after a row of column names. */
#include "data/files/csv_sniffer.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "common/text/text.h"
#include "data/records/record.h"

enum { FEWEST_BARE_ROWS = 3 };
enum { MOST_TITLE_ROWS = 4, SAMPLED_ROWS = 32, LONGEST_NAME = 40 };

static const char LETTERS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_";

typedef struct csv_row {
    int fields;
    int known;      /* fields that are keys of records, such as "prompt" */
    bool has_words; /* every field is one word, with no space around it */
    bool has_long_field;
    bool has_punctuation; /* a separator stands as it does in prose, in code or in a log */
    bool has_sentence;    /* before the last field, and so more than a label */
    const char *end;      /* of its last field */
} csv_row;

static const char *end_of_field(const char *field, char separator) {
    const char *at = field + strspn(field, " ");
    while (*at == '"' && strchr(at + 1, '"'))
        at = strchr(at + 1, '"') + 1;
    return at + strcspn(at, (char[]){separator, '\r', '\n', '\0'});
}

static bool is_word(const char *start, const char *end) {
    if (end - start >= 2 && *start == '"' && end[-1] == '"') {
        start++;
        end--;
    }
    for (const char *at = start; at < end; at++)
        if (!strchr(LETTERS, *at) && (at == start || !strchr("0123456789", *at)))
            return false;
    return end > start;
}

static bool is_known(const char *start, const char *end) {
    start += strspn(start, " \"");
    while (end > start && strchr(" \"", end[-1]))
        end--;
    return end > start && record_is_known_key(start, (size_t)(end - start));
}

/* Whether the separator at a field's end indents, ends its line, has a space after it, stands
 * between characters of a script without spaces, or is in a number, as in "at 1,000", a log's
 * "12:00:00,250" and a colour code's "[1;32m". */
static bool is_punctuation(const char *field, const char *end) {
    if (*end == '\t')
        return end == field;
    if (end == field)
        return false;
    unsigned char before = (unsigned char)end[-1];
    unsigned char after = (unsigned char)end[1];
    if (before == '"' && end[1 + strspn(end + 1, " ")] == '"')
        return false;
    return !after || isspace(after) || (!isascii(before) && !isascii(after)) ||
           (isdigit(before) && isdigit(after) && field + strcspn(field, " :[") < end);
}

static csv_row read_row(const char *text, char separator) {
    csv_row found = {.has_words = true};
    for (const char *field = text;; field = found.end + 1) {
        found.end = end_of_field(field, separator);
        bool is_index = found.end == text; /* pandas gives its first column no name */
        found.fields++;
        found.known += is_known(field, found.end);
        found.has_words &= is_word(field, found.end) || (is_index && separator != '\t');
        found.has_long_field |= found.end - field > LONGEST_NAME;
        if (*found.end != separator)
            return found;
        found.has_punctuation |= is_punctuation(field, found.end);
        found.has_sentence |= found.end - field > 1 && strchr(".?!\"", found.end[-1]) &&
                              memchr(field, ' ', (size_t)(found.end - field));
    }
}

static const char *next_line(const char *at) {
    at += strcspn(at, "\r\n");
    return at + strspn(at, "\r\n");
}

/* Counts over the first rows of a text. */
typedef struct row_counts {
    int rows;
    int alike;      /* have a given count of fields */
    int punctuated; /* as csv_row.has_punctuation tells */
    int sentences;  /* as csv_row.has_sentence tells */
} row_counts;

static row_counts count_rows(const char *at, char separator, int fields, bool goes_on) {
    row_counts found = {0};
    for (; *at && found.rows < SAMPLED_ROWS; found.rows++) {
        csv_row next = read_row(at, separator);
        if (goes_on && *next.end == '\0')
            break;
        found.alike += next.fields == fields;
        found.punctuated += next.has_punctuation;
        found.sentences += next.has_sentence;
        at = next_line(next.end);
    }
    return found;
}

/* Two usual names mark a header, if most rows agree with it. Other names do only in the first line,
 * and if all rows agree. */
static bool is_header(const char *line, char separator, bool is_first, bool goes_on) {
    csv_row header = read_row(line, separator);
    if (header.fields < 2 || header.has_long_field)
        return false;
    row_counts below = count_rows(next_line(header.end), separator, header.fields, goes_on);
    if (header.known >= 2)
        return 2 * below.alike > below.rows || (is_first && header.has_words);
    return is_first && header.has_words && below.alike == below.rows &&
           below.rows + header.known >= 2;
}

static bool is_header_with_known_name(const char *line, char separator, bool is_first,
                                      bool goes_on) {
    csv_row header = read_row(line, separator);
    if (header.fields == 1)
        return is_first && *next_line(line) &&
               fnmatch("?(\")@(text|messages|conversations)?(\")",
                       phrase_format("%.*s", (int)strcspn(line, "\r\n"), line).text,
                       FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    row_counts below = count_rows(next_line(header.end), separator, header.fields, goes_on);
    return header.known > 0 && !header.has_long_field && !header.has_punctuation &&
           below.rows > 0 && 2 * below.alike > below.rows;
}

typedef bool header_test(const char *line, char separator, bool is_first, bool goes_on);

static bool has_header(const char *text, bool goes_on, header_test *test) {
    const char *line = text;
    for (int titles = 0; *line && titles <= MOST_TITLE_ROWS; titles++, line = next_line(line)) {
        size_t length = strcspn(line, "\r\n");
        bool is_markdown = *line == '|' || memmem(line, length, " | ", strlen(" | "));
        if (strncmp(line, "```", strlen("```")) == 0)
            break;
        for (const char *separator = ",;\t|"; *separator && !is_markdown; separator++)
            if (test(line, *separator, titles == 0, goes_on))
                return true;
    }
    return false;
}

bool csv_has_header(const char *text, bool goes_on) {
    return has_header(text, goes_on, is_header);
}

bool csv_has_one_known_column(const char *text, bool goes_on) {
    return has_header(text, goes_on, is_header_with_known_name);
}

/* A tab also follows a speaker's name, a verse's number or the time in a log. */
bool csv_has_only_rows(const char *text, bool goes_on) {
    for (const char *separator = ",;\t"; *separator; separator++) {
        int fields = read_row(text, *separator).fields;
        row_counts all = count_rows(text, *separator, fields, goes_on);
        if (fields >= 2 && all.rows >= FEWEST_BARE_ROWS && all.alike == all.rows &&
            2 * all.punctuated < all.rows && (*separator != '\t' || all.sentences > 0))
            return true;
    }
    return false;
}
