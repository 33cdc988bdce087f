/* The readers of data files. An input goes to the detection of its format, and to each reader. */
#include "common/text/encoding.h"
#include "data/files/reader.h"
#include "data/records/python_literal.h"
#include "fuzz.h"

/* A few compressed bytes can be any number of records. */
enum { MOST_RECORDS = 1000 };

static void check_texts(json_t *value) {
    const char *text = json_string_value(value);
    size_t length = json_string_length(value);
    REQUIRE(utf8_valid_length(text, length) == length, "a string is not UTF-8");
    for (size_t i = 0; i < json_array_size(value); i++)
        check_texts(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        check_texts(json_object_iter_value(at));
}

static void read_as(hp_ctx *c, const char *path, data_format format) {
    data_reader *reader = data_reader_open(c, path, format, (const char *const[]){"a", NULL});
    json_t *record;
    for (int i = 0; reader && i < MOST_RECORDS && (record = data_reader_next(c, reader)); i++) {
        check_texts(record);
        json_decref(record);
    }
    data_reader_close(c, reader);
    REQUIRE(ctx_ok(c) || hp_check(c) == HP_ERROR_FILE, hp_error(c));
    hp_error_clear(c);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const data_format FORMATS[] = {FORMAT_JSON_LINES, FORMAT_TABLE, FORMAT_PARQUET};
    static hp_ctx *c; /* which lasts, as a new one would map its memory anew */
    if (!c)
        c = library_open();
    size_t bytes_before = c->memory.bytes;
    file_path path = scratch_write("data", data, size);
    data_format_detect(c, path.text, (const char *const[]){"a", NULL});
    hp_error_clear(c);
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        read_as(c, path.text, FORMATS[i]);
    json_t *literal = python_literal_parse((const char *)data, size);
    check_texts(literal);
    json_decref(literal);
    REQUIRE(c->memory.bytes == bytes_before, "a reader has left memory behind");
    return 0;
}
