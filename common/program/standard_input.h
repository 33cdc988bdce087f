/* Turns standard input into a file, which can be read many times and by several processes. */
#pragma once

#include "common/failure.h"

/* Opens that file anew, at its start. */
#define STANDARD_INPUT_PATH "/dev/stdin"

/* Whether a flag's value stands for standard input. */
bool standard_input_is_named(const char *path);

/* Unless standard input is a file already, reads it to its end and puts a copy in its place. A
 * terminal counts as empty. The copy is in TMPDIR, or else /var/tmp, and has no name there, so it
 * goes with the last process that has it open. */
bool standard_input_spool(failure *why);

/* Replaces standard input with an empty file of that kind, which can also be written. */
bool standard_input_reset(failure *why);

/* Adds to the end of the file that standard_input_reset has made. */
bool standard_input_append(const void *bytes, size_t count, failure *why);

/* The bytes in standard input, once it is a file. */
int64_t standard_input_size(void);
