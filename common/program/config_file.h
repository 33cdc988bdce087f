/* A file of `NAME = VALUE` lines, whose names are those of flags. */
#pragma once

#include <stdio.h>

#include "common/failure.h"
#include "common/program/flags.h"

typedef struct config_form {
    const char *program; /* whose --help lists the flags */
    const flag *flags;
    size_t flag_count;
    const bool *is_overridden; /* NULL, or for each flag whether its lines are passed over */
    /* A value may be in double quotes, with the escapes \", \\, \n, \r and \t, and of any length.
     */
    bool takes_any_text;
    bool (*takes_path)(const flag *entry); /* NULL, or whether ~/ begins at HOME in its value */
} config_form;

/* Fills the flags' destinations. The texts that those point to are appended to `texts`, for free.
 */
bool config_file_read(const char *path, const config_form *form, list *texts, failure *why);

/* Writes a line that a form with `takes_any_text` reads as this value. */
void config_file_write_entry(FILE *file, const char *name, const char *value);
