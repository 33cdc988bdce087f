/* The project's other programs, which are found beside hpctl even if that is not on the PATH. */
#pragma once

#include <stddef.h>

/* hpctl's own folder, for free; or NULL. */
char *sibling_folder(void);

/* The path of a program, for free: beside hpctl if it is there, and otherwise its bare name. */
char *sibling_path(const char *program);

/* Runs a program to its end, and gives its exit status, or -1 if it could not run or was killed.
 * `output` gets as much of both its streams as fits in `size`, or else the reason. `variables` are
 * as NAME=VALUE, or a NAME to remove, and end in NULL. */
int sibling_run(char *const *argv, const char *const *variables, char *output, size_t size);
