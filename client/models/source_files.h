/* Finds the files of a model's folder that go on into its export: all but the old weights. */
#pragma once

#include "runtime/context.h"

/* A callback that is given a regular file, or a link to one, by its path below the folder. */
typedef bool source_file_visitor(hp_ctx *c, void *user, const char *name);

/* Visits the files below `source`. It passes over weights in any format with their indexes, an
 * adapter, what a run or a version control system keeps, and `destination` if that lies inside. It
 * warns of what is no file or folder. */
bool source_files_visit(hp_ctx *c, const char *source, const char *destination,
                        source_file_visitor *visit, void *user);
