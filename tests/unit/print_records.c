/* Prints a line of JSON for each data file that it is given: the records that the file's reader
 * gives, their places, and the warnings and the error. */
#include <stdlib.h>

#include "common/files/json_plain.h"
#include "data/files/reader.h"

static void note_warning(void *payload, const char *message) {
    json_array_append_new(payload, json_string(message));
}

static void print_file(const char *path) {
    json_t *records = json_array();
    json_t *places = json_array();
    json_t *warnings = json_array();
    hp_ctx *c;
    hp_ctx_options options = {
        .size = sizeof options, .threads = 1, .warn = note_warning, .warn_payload = warnings};
    hp_ctx_create(&options, &c);
    data_format format = data_format_detect(c, path, NULL);
    data_reader *reader = format == FORMAT_TEXT ? NULL : data_reader_open(c, path, format, NULL);
    for (json_t *record; reader && (record = data_reader_next(c, reader));) {
        json_array_append_new(records, record);
        json_array_append_new(places, json_string(data_reader_place(reader).text));
    }
    data_reader_close(c, reader);
    json_t *all = json_pack("{so so so so}", "records", records, "places", places, "warnings",
                            warnings, "error", json_string_nocheck(hp_error(c)));
    char *line = json_plain_dumps(all, 0);
    puts(line ? line : "null");
    free(line);
    json_decref(all);
    hp_ctx_destroy(c);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        print_file(argv[i]);
    return EXIT_SUCCESS;
}
