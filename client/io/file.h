/* Reads users' files, with errors that name them. */
#pragma once

#include "runtime/context.h"

typedef struct text_file {
    char *path;
    int descriptor;
    int64_t start; /* past a byte-order mark */
    int64_t size;  /* from there */
} text_file;

/* Refuses what is not a regular file, and UTF-16. Close it whether or not that succeeds. */
bool text_file_open(hp_ctx *c, text_file *self, const char *path);
void text_file_close(hp_ctx *c, text_file *self);

/* Reads exactly `count` bytes. */
bool text_file_read(hp_ctx *c, const text_file *self, int64_t offset, void *buffer, size_t count);
