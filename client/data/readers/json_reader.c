/* Finds where each record of a JSON file ends, and gives it to jansson alone. So one record is in
 * memory at a time, even if the whole file is an array on one line. */
#include "data/readers/json_reader.h"

#include <inttypes.h>
#include <string.h>

#include "common/files/json_plain.h"
#include "common/files/python_json.h"
#include "io/text_reader.h"

enum { UTF8_MARK_BYTES = 3 };

typedef struct json_records {
    data_source *source;
    text_reader file;
    size_t start;       /* of what is not yet read in the file's text */
    int64_t line;       /* of `start` */
    int64_t array_line; /* on which the array of records began; 0 outside one */
} json_records;

/* A search for the end of a value. */
typedef struct value_scan {
    size_t length;
    int64_t line_feeds;
    int64_t depth;
    int64_t values;
    int64_t objects;
    char previous; /* the last character that is not blank, outside strings */
    bool is_in_string;
    bool is_escaped;
    bool has_ended;
} value_scan;

static bool is_one_of(char letter, const char *set) {
    return letter != '\0' && strchr(set, letter);
}

static void scan_string(value_scan *scan, char letter) {
    scan->is_in_string = scan->is_escaped || letter != '"';
    scan->is_escaped = !scan->is_escaped && letter == '\\';
    scan->has_ended = letter == '\n' || (!scan->is_in_string && scan->depth == 0);
}

static void scan_structure(value_scan *scan, char letter) {
    scan->line_feeds += letter == '\n';
    if (is_one_of(letter, " \t\r\n"))
        return;
    if (letter == '{' || letter == '[') {
        scan->has_ended = scan->depth > 0 && !is_one_of(scan->previous, "[,:");
        scan->depth++;
    } else if (letter == '}' || letter == ']') {
        scan->has_ended = --scan->depth <= 0;
    }
    scan->values += is_one_of(letter, "{[,");
    scan->objects += letter == '{';
    scan->is_in_string = letter == '"';
    scan->previous = letter;
}

/* Goes on with a scan. It also ends at a line feed in a string, and at an object where no value can
 * be, so that a line that is cut short does not swallow those after it. */
static void scan_value(value_scan *scan, const char *text, size_t length) {
    while (!scan->has_ended && scan->length < length) {
        char letter = text[scan->length];
        if (scan->is_in_string) {
            scan_string(scan, letter);
        } else if (scan->depth == 0 && scan->length > 0 && is_one_of(letter, " \t\r\n,]")) {
            scan->has_ended = true; /* it was a number or a word */
            return;
        } else {
            scan_structure(scan, letter);
        }
        scan->length++;
    }
}

static bool read_more(hp_ctx *c, json_records *self) {
    size_t done = self->start;
    self->start = 0;
    return text_reader_refill(c, &self->file, done, "the end of its record");
}

/* Finds the end of the value that begins `offset` bytes into what is not yet read. */
static value_scan scan_from(hp_ctx *c, json_records *self, size_t offset) {
    value_scan scan = {0};
    do
        scan_value(&scan, self->file.text + self->start + offset,
                   self->file.length - self->start - offset);
    while (!scan.has_ended && text_reader_has_more(&self->file) && read_more(c, self));
    return scan;
}

static bool is_within_limits(const value_scan *scan) {
    return scan->values <= JSON_MOST_VALUES && scan->objects <= JSON_MOST_OBJECTS;
}

/* Whether a value is a message, and cannot be a record. */
static bool is_message(const json_records *self, const json_t *value) {
    static const char *const OF_RECORDS[] = {"text", "prompt", "messages", "instruction"};
    for (size_t i = 0; i < COUNT_OF(OF_RECORDS); i++)
        if (json_object_get(value, OF_RECORDS[i]))
            return false;
    return !self->source->columns &&
           ((json_object_get(value, "role") && json_object_get(value, "content")) ||
            (json_object_get(value, "from") && json_object_get(value, "value")));
}

/* Whether the array at hand begins with a message. It is then one record, not a list of them. */
static bool opens_conversation(hp_ctx *c, json_records *self) {
    size_t offset = 1;
    do
        while (self->start + offset < self->file.length &&
               is_one_of(self->file.text[self->start + offset], " \t\r\n"))
            offset++;
    while (self->start + offset == self->file.length && text_reader_has_more(&self->file) &&
           read_more(c, self));
    if (!ctx_ok(c))
        return false;
    value_scan scan = scan_from(c, self, offset);
    if (!ctx_ok(c) || !is_within_limits(&scan))
        return false;
    json_t *first = python_json_parse(self->file.text + self->start + offset, scan.length, 0, "",
                                      &(failure){""});
    bool is_so = is_message(self, first);
    json_decref(first);
    return is_so;
}

static bool check_array_is_closed(hp_ctx *c, const json_records *self) {
    return self->array_line == 0 ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s is cut off: the array that begins on line %" PRId64 " has no closing ]",
                    self->source->path, self->array_line);
}

/* Passes what lies between records: blanks, commas, the brackets of an array, and the byte-order
 * marks of files that were joined. False at the file's end. */
static bool find_record(hp_ctx *c, json_records *self) {
    while (ctx_ok(c)) {
        size_t left = self->file.length - self->start;
        if (left < UTF8_MARK_BYTES && text_reader_has_more(&self->file)) {
            read_more(c, self);
            continue;
        }
        if (left == 0) {
            check_array_is_closed(c, self);
            break;
        }
        const char *at = self->file.text + self->start;
        if (*at == (self->array_line > 0 ? ']' : '[')) {
            bool opens = *at == '[';
            if (opens && opens_conversation(c, self))
                return true;
            self->array_line = opens ? self->line : 0;
            self->start++;
            continue;
        }
        size_t skipped = is_one_of(*at, " \t\r\n,") ? 1 : utf8_mark_length(at, left);
        if (skipped == 0)
            return true;
        self->line += *at == '\n';
        self->start += skipped;
    }
    return false;
}

static void reject(hp_ctx *c, const json_records *self, const value_scan *scan,
                   const json_error_t *problem) {
    if (problem->line < 0) { /* jansson gives no place and no reason for that */
        data_source_lacks_memory(c, self->source);
        return;
    }
    if (!text_reader_check_utf8(c, &self->file, self->start + scan->length))
        return;
    phrase later = phrase_format(", on line %" PRId64, self->line + problem->line - 1);
    ctx_set_error(c, HP_ERROR_FILE, "%s, line %" PRId64 ", is not one valid JSON record: %s%s",
                  self->source->path, self->line, problem->text,
                  problem->line > 1 ? later.text : "");
}

static json_t *parse(hp_ctx *c, const json_records *self, const value_scan *scan) {
    if (!is_within_limits(scan)) {
        ctx_set_error(c, HP_ERROR_FILE,
                      "%s, line %" PRId64 ", is one record of %" PRId64 " values and %" PRId64
                      " objects; the limits are %d and %d",
                      self->source->path, self->line, scan->values, scan->objects, JSON_MOST_VALUES,
                      JSON_MOST_OBJECTS);
        return NULL;
    }
    char *strict = memory_allocate(c, 2 * scan->length + 1);
    if (!strict)
        return NULL;
    size_t length = python_json_nullify(strict, self->file.text + self->start, scan->length);
    json_error_t problem;
    json_t *value = json_plain_loadb(
        strict, length, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &problem);
    memory_free(c, strict);
    if (!value)
        reject(c, self, scan, &problem);
    return value;
}

static json_t *next_record(hp_ctx *c, void *state) {
    json_records *self = state;
    if (!find_record(c, self))
        return NULL;
    self->source->position = self->line;
    value_scan scan = scan_from(c, self, 0);
    json_t *value = ctx_ok(c) ? parse(c, self, &scan) : NULL;
    self->start += scan.length;
    self->line += scan.line_feeds;
    if (!is_message(self, json_array_get(value, 0)))
        return value;
    json_t *wrapped = json_pack("{so}", "messages", value);
    if (!wrapped)
        data_source_lacks_memory(c, self->source);
    return wrapped;
}

static bool open_records(hp_ctx *c, void *state, data_source *source) {
    json_records *self = state;
    self->source = source;
    self->line = 1;
    return text_reader_open_decompressed(c, &self->file, source->path);
}

static void close_records(hp_ctx *c, void *state) {
    json_records *self = state;
    text_reader_close(c, &self->file);
}

const format_reader JSON_READER = {.unit = "line",
                                   .state_size = sizeof(json_records),
                                   .open = open_records,
                                   .next = next_record,
                                   .close = close_records};
