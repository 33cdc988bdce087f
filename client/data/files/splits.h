/* Sorts a folder's files into the train, validation and test splits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum file_role {
    FILE_TRAINS,
    FILE_HELD_OUT,
    FILE_UNUSED,
    FILE_ELSEWHERE /* is read by another path: it is excluded, or given twice */
} file_role;

typedef struct corpus_file {
    char *path;
    const char *name; /* the end of `path`: from the folder that was given, or else all of it */
    file_role role;
    size_t root;      /* the number of the given path that leads to it */
    bool is_excluded; /* it validates, so it does not train */
    bool is_empty;
    uint64_t identity; /* is the same by every path to the file */
    int64_t bytes;
    uint64_t state_hash; /* changes when the file does, as far as the file system tells */
} corpus_file;

/* Gives a role to each file of one folder, by its name, unless that is FILE_UNUSED already. Of
 * the others at least one trains. */
void splits_assign_roles(corpus_file *files, size_t count);
