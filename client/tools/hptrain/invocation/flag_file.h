/* hptrain's flags in a file: the one that --config names, and the one that a run writes. */
#pragma once

#include "common/program/flags.h"

/* In a run's --out. */
#define FLAG_FILE_NAME "hptrain.conf"

/* As flags_parse, with one more flag, --config, whose file gives what the command line leaves out.
 * `command` is the program with its command, as in "hptrain eval". Call it once. */
int flag_file_parse(const command_line *line, const char *command, int argc, char **argv);

/* After flag_file_parse: fills the flags of `training` from the file of the run in `folder`, if it
 * has one. It leaves out those that were given, and those about the run's machine and its output.
 */
void flag_file_read_run(const command_line *training, const char *folder);

/* Whether the command was given this flag, in either way. */
bool flag_file_has(const char *name);

/* Has the run's file give a flag this value, which must last, in place of any that it was given. */
void flag_file_set(const char *name, const char *value);

/* Likewise, but in place of only the value `old`. */
void flag_file_replace(const char *name, const char *old, const char *value);

/* The flags that were given, in either way, as the text of a file that means the same in every
 * folder. `left_out` is the name of one to omit, or NULL. The result is for free(). */
char *flag_file_format(const char *left_out);
