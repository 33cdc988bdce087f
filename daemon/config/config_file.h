/* A file of `NAME = VALUE` lines, whose names are those of flags. */
#pragma once

#include "common/failure.h"
#include "common/program/flags.h"

/* Fills the flags' destinations. The texts that those point to are appended to `texts`, for free.
 */
bool config_file_read(const char *path, const flag *flags, size_t flag_count, list *texts,
                      failure *why);
