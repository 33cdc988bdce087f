/* A tokenizer.json: its settings as a tree, and its two large tables as text. */
#pragma once

#include "io/config.h"
#include "io/text_reader.h"
#include "tokenizer/json_scanner.h"

/* The model's vocab or merges. All zeros if the file has none. */
typedef struct json_table {
    json_scanner text; /* from its opening bracket to its closing one */
    size_t most_items;
} json_table;

typedef struct tokenizer_file {
    config settings; /* in which the tables are empty */
    json_table vocab;
    json_table merges;
    text_reader reader;
} tokenizer_file;

/* Reads the file. `path` must outlast it. Close the file whether or not this succeeds. */
bool tokenizer_file_open(hp_ctx *c, tokenizer_file *self, const char *path);
void tokenizer_file_close(tokenizer_file *self);

/* Records that a table is not valid JSON where `table` has stopped, and returns false. */
bool tokenizer_file_reject(const tokenizer_file *self, const json_scanner *table,
                           const char *expected);
