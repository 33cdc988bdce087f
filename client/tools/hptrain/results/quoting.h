/* Writes a user's text into a model card so that it stays text, and gives away no secret. */
#pragma once

#include <stdio.h>

/* Writes a word in a code span of Markdown, as a shell would take it. Whatever is not printable is
 * escaped. A token of the hub's, and a URL's user and password, are left out. */
void quote_as_code(FILE *out, const char *word);

/* Writes a command in a code block of Markdown. Its arguments end with NULL, and each is quoted as
 * by quote_as_code. */
void quote_command(FILE *out, const char *program, char *const *arguments);

/* Writes "KEY: VALUE" as a line of YAML, if the value is a name as text_is_name has it. */
void quote_yaml_entry(FILE *out, const char *key, const char *value);
