/* Splits a table's first rows with each separator, and takes the row that has the most names of
 * columns that can be used. */
#include "data/readers/csv_header.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { SEARCHED_ROWS = 16, LONGEST_NAME = 64 };

static const char SEPARATORS[] = {',', ';', '\t', '|', '\0'};

/* What one row would be as the header. */
typedef struct header_candidate {
    csv_header header;
    size_t cells;
    size_t filled;
    size_t wanted;       /* names, as data_source.wants tells */
    bool has_only_names; /* no cell is a number or a sentence */
    bool follows_gap;    /* an empty row is above it */
    int titles;          /* rows above it that are not empty */
} header_candidate;

/* A walk over the first rows, with one separator. */
typedef struct row_walk {
    const data_source *source;
    const char *text;
    size_t length;
    csv_header next; /* where the next row begins */
    csv_splitter splitter;
} row_walk;

static size_t line_length(const char *line, size_t left) {
    size_t length = csv_line_length(line, left);
    return length > 0 ? length : left;
}

static bool is_name(csv_span cell) {
    bool has_letter = false;
    for (size_t i = 0; i < cell.length; i++)
        has_letter |= isalpha((unsigned char)cell.bytes[i]) || !isascii(cell.bytes[i]);
    return cell.length <= LONGEST_NAME && (has_letter || cell.length == 0 || *cell.bytes == '#') &&
           (cell.length == 0 || !strchr(".?!", cell.bytes[cell.length - 1]));
}

static void judge(const data_source *source, const json_t *cells, header_candidate *row) {
    row->cells = json_array_size(cells);
    row->filled = csv_count_filled(cells);
    row->has_only_names = true;
    for (size_t i = 0; i < row->cells; i++) {
        csv_span cell = csv_trim(json_array_get(cells, i));
        row->wanted += cell.length > 0 && source->wants(source, cell.bytes, cell.length);
        row->has_only_names &= is_name(cell);
    }
}

/* A row that cannot be split counts as one cell, since a title may have any quotes. */
static header_candidate read_row(hp_ctx *c, row_walk *walk) {
    header_candidate row = {.header = walk->next, .cells = 1, .filled = 1};
    csv_dialect padded = {.separator = row.header.dialect.separator, .is_padded = true};
    csv_splitter *splitter = &walk->splitter;
    if (!splitter->cells && !csv_splitter_open(c, splitter, padded))
        return row;
    csv_outcome outcome = CSV_ROW_GOES_ON;
    while (outcome == CSV_ROW_GOES_ON && walk->next.offset < walk->length) {
        const char *line = walk->text + walk->next.offset;
        size_t length = line_length(line, walk->length - walk->next.offset);
        outcome = csv_splitter_feed(splitter, line, length);
        walk->next.offset += length;
        walk->next.line++;
    }
    if (outcome == CSV_ROW_ENDED)
        judge(walk->source, splitter->cells, &row);
    else if (outcome == CSV_TOO_WIDE)
        row.cells = row.filled = row.wanted = CSV_MOST_COLUMNS; /* for the reader to refuse */
    if (outcome != CSV_ROW_ENDED)
        csv_splitter_close(splitter);
    return row;
}

/* Whether `upper` is only a title or a note, and `lower` is the header. One cell of data may well
 * be a word such as "answer", so one wanted name needs the layout on its side. */
static bool is_title_of(const header_candidate *upper, const header_candidate *lower) {
    if (upper->wanted > 0)
        return upper->filled == 1 && lower->filled > 1 && lower->has_only_names &&
               lower->wanted >= (lower->follows_gap || upper->cells == lower->cells ? 1U : 2U);
    if (lower->wanted == 0)
        return upper->filled == 1 && lower->filled > 1;
    return lower->wanted > 1 || lower->follows_gap || upper->filled < lower->filled ||
           upper->filled == 1 || !upper->has_only_names;
}

static header_candidate find_with(hp_ctx *c, row_walk walk, char separator) {
    walk.next.dialect.separator = separator;
    header_candidate best = {.header = {.dialect = walk.next.dialect, .offset = walk.length}};
    bool follows_gap = false;
    for (int rows = 0; rows < SEARCHED_ROWS && walk.next.offset < walk.length && ctx_ok(c);) {
        header_candidate row = read_row(c, &walk);
        row.follows_gap = follows_gap;
        row.titles = rows;
        follows_gap = row.filled == 0;
        if (row.filled > 0 && (rows++ == 0 || is_title_of(&best, &row)))
            best = row;
    }
    csv_splitter_close(&walk.splitter);
    return best;
}

/* Positive if the first of two separators' headers is the likelier, and 0 if nothing tells. */
static int compare(const header_candidate *a, const header_candidate *b) {
    if (a->wanted != b->wanted)
        return a->wanted > b->wanted ? 1 : -1;
    if (a->wanted > 0 && a->header.line != b->header.line)
        return a->header.line < b->header.line ? 1 : -1;
    return (a->cells > b->cells) - (a->cells < b->cells);
}

static phrase name_separator(char separator) {
    return separator == '\t' ? phrase_format("tabs") : phrase_format("'%c'", separator);
}

static header_candidate find_with_any(hp_ctx *c, row_walk walk) {
    header_candidate best = find_with(c, walk, *SEPARATORS);
    char rival = '\0';
    for (const char *separator = SEPARATORS + 1; *separator; separator++) {
        header_candidate next = find_with(c, walk, *separator);
        int order = next.filled > 0 && best.filled > 0 ? compare(&next, &best)
                                                       : (best.filled > 0) - (next.filled > 0);
        if (order > 0) {
            best = next;
            rival = '\0';
        } else if (order == 0 && next.filled > 1 && next.has_only_names && best.has_only_names) {
            rival = *separator;
        }
    }
    if (rival)
        ctx_set_error(c, HP_ERROR_FILE,
                      "%s, line %" PRId64 ", may be separated by %s or by %s; say which in a first "
                      "line such as sep=;",
                      walk.source->path, best.header.line,
                      name_separator(best.header.dialect.separator).text,
                      name_separator(rival).text);
    if (best.cells == 1)
        best.header.dialect.separator = CSV_NO_SEPARATOR;
    return best;
}

/* Passes Excel's first line, as in sep=; and gives that separator. 0 if there is no such line. */
static char read_declaration(row_walk *walk) {
    size_t length = csv_line_length(walk->text, walk->length);
    size_t quotes = length > 0 && *walk->text == '"';
    size_t at = quotes + strlen("sep=");
    if (length <= at + 1 || strncasecmp(walk->text + quotes, "sep=", strlen("sep=")) != 0)
        return '\0';
    walk->next.offset = length;
    walk->next.line++;
    return walk->text[at];
}

/* A header that was typed with spaces beside its separators says that the rows have them too. */
static bool has_padding(const char *line, size_t left, char separator) {
    size_t length = line_length(line, left);
    bool is_quoted = false;
    for (size_t i = 0; i + 1 < length && separator != ' '; i++) {
        is_quoted ^= line[i] == '"';
        if (!is_quoted && line[i] == separator && (line[i + 1] == ' ' || (i && line[i - 1] == ' ')))
            return true;
    }
    return false;
}

bool csv_header_find(hp_ctx *c, const data_source *source, const char *text, size_t length,
                     csv_header *out) {
    row_walk walk = {.source = source, .text = text, .length = length, .next = {.line = 1}};
    char declared = read_declaration(&walk);
    header_candidate best = declared ? find_with(c, walk, declared) : find_with_any(c, walk);
    *out = best.header;
    out->dialect.is_padded =
        has_padding(text + out->offset, length - out->offset, out->dialect.separator);
    if (best.filled > 0 && best.wanted == 0 && (!best.has_only_names || best.titles > 0))
        return CTX_FAIL(
            c, HP_ERROR_FILE,
            "%s is a table (CSV or TSV), but none of its first %d rows is a header with "
            "a known name; give it one, such as prompt,completion, or name its columns",
            source->path, SEARCHED_ROWS);
    if (best.titles > 0 && ctx_ok(c))
        ctx_warn(c, "%s has its header on line %" PRId64 "; what is above that is not used",
                 source->path, out->line);
    return ctx_ok(c);
}
