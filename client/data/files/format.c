/* Recognizes the formats of data files. A file's contents count before its name, and whatever is
 * not plainly something else is text. */
#include "data/files/format.h"

#include <fnmatch.h>
#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "common/files/json_plain.h"
#include "common/files/python_json.h"
#include "data/files/csv_sniffer.h"
#include "data/records/record.h"
#include "io/text_reader.h"

#define WRITE_JSON_LINES "write its records as JSON Lines"
#define PARQUET_MAGIC "PAR1\x15" /* with the first byte of a page's header */
#define COMPRESSED_TWICE "compressed twice; unpack it once"

enum { SAMPLED_LINES = 32, LONGEST_JSON_WORD = 16, UTF8_LONGEST = 4 };

/* Patterns for fnmatch, with the extensions of ksh. The first that matches a name counts. */
#define COMPRESSION ".@(gz|gzip|zst|zstd|xz|bz2)"

static const struct {
    const char *pattern;
    data_format format;
} NAMES[] = {
    {"*.@(jsonl|ndjson|json)?(" COMPRESSION ")", FORMAT_JSON_LINES},
    {"*.@(csv|tsv)?(" COMPRESSION ")", FORMAT_TABLE},
    {"*.parquet?(" COMPRESSION ")", FORMAT_PARQUET},
    {"*.@(arrow|lz4|br|zip)", FORMAT_BINARY},
    {"*@(.txt|.text|.raw|.tokens|" COMPRESSION ")", FORMAT_TEXT},
    {"*.*", FORMAT_UNKNOWN},
};

#define MAGIC(at, literal) .offset = (at), .bytes = (literal), .length = sizeof(literal) - 1

static const struct {
    size_t offset;
    const char *bytes;
    size_t length;
    const char *what;
} MAGIC_NUMBERS[] = {
    {MAGIC(0, "\x1F\x8B\x08"), COMPRESSED_TWICE},
    {MAGIC(0, "\x28\xB5\x2F\xFD"), COMPRESSED_TWICE},
    {MAGIC(0, "\xFD\x37zXZ\0"), COMPRESSED_TWICE},
    {MAGIC(4, "1AY&SY"), COMPRESSED_TWICE},
    {MAGIC(0, "\x1F\x9D"), "compressed; unpack it with uncompress"},
    {MAGIC(0, "\x5D\0\0"), "compressed; unpack it with unlzma"},
    {MAGIC(0, "\x04\x22\x4D\x18"), "compressed; unpack it with unlz4"},
    {MAGIC(0, "LZIP\x01"), "compressed; unpack it with lzip -d"},
    {MAGIC(0, "7z\xBC\xAF\x27\x1C"), "a 7-Zip archive; unpack it"},
    {MAGIC(0, "Rar!\x1A\x07"), "a RAR archive; unpack it"},
    {MAGIC(257, "ustar\0"), "a tar archive; unpack it"},
    {MAGIC(257, "ustar  \0"), "a tar archive; unpack it"},
    {MAGIC(0, "PK\x03\x04"),
     "a ZIP archive or an office document; unpack it, or save it as CSV or plain text"},
    {MAGIC(0, "\xD0\xCF\x11\xE0"), "an office document; save it as CSV or plain text"},
    {MAGIC(0, "{\\rtf1"), "in Rich Text Format; save it as plain text"},
    {MAGIC(0, "%PDF-"), "a PDF; extract its text, as with pdftotext"},
    {MAGIC(0, "\x89PNG"), "an image, not text"},
    {MAGIC(0, "\xFF\xD8\xFF"), "an image, not text"},
    {MAGIC(0, PARQUET_MAGIC), "Parquet inside a compressed file; unpack it"},
    {MAGIC(0, "ARROW1\0"), "an Arrow file; " WRITE_JSON_LINES},
    {MAGIC(0, "Obj\x01"), "an Avro file; " WRITE_JSON_LINES},
    {MAGIC(0, "SQLite format 3\0"), "an SQLite database; " WRITE_JSON_LINES},
    {MAGIC(0, "\x93NUMPY"), "a NumPy array; give the text, not its tokens"},
    {MAGIC(0, "\x80\x04\x95"), "a Python pickle; " WRITE_JSON_LINES},
    {MAGIC(0, "\x80\x05\x95"), "a Python pickle; " WRITE_JSON_LINES},
    {MAGIC(0, "\xFF\xFF\xFF\xFF"), "an Arrow stream; " WRITE_JSON_LINES},
};

static bool has_name(const char *path, const char *pattern) {
    const char *slash = strrchr(path, '/');
    return fnmatch(pattern, slash ? slash + 1 : path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

data_format data_format_of_name(const char *path) {
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (has_name(path, NAMES[i].pattern))
            return NAMES[i].format;
    return FORMAT_TEXT;
}

data_format data_format_as_in_0_1(const char *path) {
    return has_name(path, "*.@(jsonl|ndjson|json)") ? FORMAT_JSON_LINES : FORMAT_TEXT;
}

static bool has_bytes(const text_reader *file, size_t offset, const char *bytes, size_t length) {
    return offset + length <= file->length && memcmp(file->text + offset, bytes, length) == 0;
}

static bool check_magic_number(hp_ctx *c, const text_reader *file) {
    for (size_t i = 0; i < COUNT_OF(MAGIC_NUMBERS); i++)
        if (has_bytes(file, MAGIC_NUMBERS[i].offset, MAGIC_NUMBERS[i].bytes,
                      MAGIC_NUMBERS[i].length))
            return CTX_FAIL(c, HP_ERROR_FILE, "%s is %s", file->file.path, MAGIC_NUMBERS[i].what);
    return true;
}

static const char *skip_blanks(const char *text) {
    return text + strspn(text, " \t\r\n");
}

/* Whether a line begins as {"key": does, or as Python's {'key': does. */
static bool opens_object(const char *line) {
    const char *key = skip_blanks(line + 1);
    if (*line != '{' || (*key != '"' && *key != '\''))
        return false;
    const char *key_end = strchr(key + 1, *key);
    return key_end && *skip_blanks(key_end + 1) == ':';
}

/* Whether most of the first lines are objects. A first line also has to end as one, or it may be a
 * sentence about JSON. */
static bool has_object_lines(const char *text) {
    int lines = 0;
    int objects = 0;
    for (; *text && lines < SAMPLED_LINES; lines++) {
        size_t length = strcspn(text, "\r\n");
        size_t end = length;
        while (end > 1 && strchr(" \t,", text[end - 1]))
            end--;
        objects += opens_object(text) && (lines > 0 || text[end - 1] == '}');
        text = skip_blanks(text + length);
    }
    return 2 * objects > lines;
}

static bool is_strict_json(const char *text, bool goes_on) {
    size_t length = strlen(text);
    json_error_t problem;
    json_t *value = json_plain_loadb(
        text, length, JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &problem);
    if (!value)
        return goes_on && (size_t)problem.position + LONGEST_JSON_WORD >= length;
    json_decref(value);
    const char *rest = text + problem.position;
    rest += strspn(rest, " \t\r\n,");
    return *rest == '\0' || *rest == *text;
}

/* Whether a text is one JSON array or object, or several, and not prose that begins with one. If it
 * `goes_on`, it may break off anywhere. */
static bool is_json(hp_ctx *c, const char *text, bool goes_on) {
    char *strict = memory_allocate(c, 2 * strlen(text) + 1);
    bool is_so = strict && python_json_nullify(strict, text, strlen(text)) > 0 &&
                 is_strict_json(strict, goes_on);
    memory_free(c, strict);
    return is_so;
}

static bool mentions_record_key(const char *text) {
    for (const char *end = strstr(text, "\":"); end; end = strstr(end + 1, "\":")) {
        const char *quote = memrchr(text, '"', (size_t)(end - text));
        if (quote && record_is_known_key(quote + 1, (size_t)(end - quote - 1)))
            return true;
    }
    return false;
}

/* Whether a text's first line has a cell of this name, in any letter case. */
static bool first_row_has(const char *text, const char *name) {
    const char *end = text + strcspn(text, "\r\n");
    for (const char *cell = text; cell < end; cell += strcspn(cell, ",;\t|\r\n") + 1) {
        cell += strspn(cell, " \"");
        if (strncasecmp(cell, name, strlen(name)) != 0)
            continue;
        const char *after = cell + strlen(name);
        if (strchr(",;\t|\r\n", after[strspn(after, " \"")]))
            return true;
    }
    return false;
}

/* Whether a text begins with a header of the user's columns, or is one column of conversations. */
static bool has_telling_header(const char *text, const char *const *columns) {
    const char *below = skip_blanks(text + strcspn(text, "\r\n"));
    if ((first_row_has(text, "messages") || first_row_has(text, "conversations")) &&
        strncmp(below + (*below == '"'), "[{", 2) == 0)
        return true;
    for (size_t i = 0; columns && columns[i]; i++)
        if (first_row_has(text, columns[i]))
            return true;
    return false;
}

/* Finds the format from the contents. `text` is the start of the file, from its first character
 * that is not blank. */
static data_format classify(hp_ctx *c, const char *path, const char *text, bool goes_on,
                            const char *const *columns) {
    data_format named = data_format_of_name(path);
    bool may_be_records = *text == '[' ? strchr("[{\"", *skip_blanks(text + 1)) != NULL
                                       : *text == '{' && mentions_record_key(text);
    /* A cell that NumPy has printed has a line for each object in its list. */
    bool is_table = has_telling_header(text, columns) ||
                    (named == FORMAT_TABLE && csv_has_header(text, goes_on));
    if (is_table && !strchr("[{", *text))
        return FORMAT_TABLE;
    if (has_object_lines(text) || (may_be_records && is_json(c, text, goes_on)))
        return FORMAT_JSON_LINES;
    if (named == FORMAT_TABLE || csv_has_header(text, goes_on) ||
        (!has_name(path, "*.*") && csv_has_one_known_column(text, goes_on)))
        return FORMAT_TABLE;
    if (named == FORMAT_TEXT && csv_has_only_rows(text, goes_on))
        ctx_set_error(c, HP_ERROR_FILE,
                      "%s is a table (CSV or TSV) without a header that is known; give it a first "
                      "row such as prompt,completion, or a name that ends in .csv; if it is meant "
                      "as raw text, jq -Rsc '{text: .}' makes it one record",
                      path);
    return named == FORMAT_JSON_LINES ? FORMAT_JSON_LINES : FORMAT_TEXT;
}

/* Some formats, such as Brotli, have no magic number, and show only in their name. */
static bool check_is_not_binary(hp_ctx *c, const text_reader *file) {
    const char *path = file->file.path;
    data_format named = data_format_of_name(path);
    bool is_suspect = named == FORMAT_BINARY || named == FORMAT_PARQUET ||
                      (!file->decompressor && has_name(path, "*" COMPRESSION));
    return !is_suspect ||
           utf8_valid_length(file->text, file->length) + UTF8_LONGEST > file->length ||
           CTX_FAIL(c, HP_ERROR_FILE, "%s is compressed or binary; unpack it, or " WRITE_JSON_LINES,
                    path);
}

/* `file` has read its first chunk. */
static data_format detect(hp_ctx *c, text_reader *file, const char *const *columns) {
    if (!file->decompressor && has_bytes(file, 0, PARQUET_MAGIC, strlen(PARQUET_MAGIC)))
        return FORMAT_PARQUET;
    if (!check_magic_number(c, file) || !check_is_not_binary(c, file))
        return FORMAT_UNKNOWN;
    file->text[file->length] = '\0';
    return classify(c, file->file.path, skip_blanks(file->text), text_reader_has_more(file),
                    columns);
}

data_format data_format_detect(hp_ctx *c, const char *path, const char *const *columns) {
    text_reader file;
    data_format found = FORMAT_JSON_LINES; /* for an empty file, which is no records */
    if (text_reader_open_decompressed(c, &file, path) && text_reader_has_more(&file) &&
        text_reader_fill(c, &file))
        found = detect(c, &file, columns);
    text_reader_close(c, &file);
    return found;
}
