/* What libFuzzer calls, and what the fuzzers share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "common/files/file.h"
#include "hp/context.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A finding that no sanitizer would see. */
#define REQUIRE(condition, detail)                                   \
    do {                                                             \
        if (!(condition)) {                                          \
            fprintf(stderr, "not so: %s; %s\n", #condition, detail); \
            abort();                                                 \
        }                                                            \
    } while (0)

/* ---- scratch.c ---- */

/* This process's folder, inside that which FUZZ_FOLDER names. */
const char *scratch_folder(void);
file_path scratch_write(const char *name, const void *data, size_t size);

/* An input is several files, with this between them. tests/fuzz/run.py joins its seeds so. */
#define SCRATCH_DIVIDER "\n=====\n"

typedef struct scratch_part {
    const uint8_t *data;
    size_t size;
} scratch_part;

/* Takes the next file off the front of `rest`. */
scratch_part scratch_take(scratch_part *rest);

/* Writes the next file under each name, up to a NULL. An empty one is removed instead. */
void scratch_unpack(scratch_part *rest, const char *const *names);

/* ---- library.c ---- */

/* With one thread, and no warnings. */
hp_ctx *library_open(void);

/* Requires that a failure has a message, and frees everything. */
void library_close(hp_ctx *c);
