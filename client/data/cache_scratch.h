/* Scratch files for what is made of large data, in the folder of the cache. */
#pragma once

#include <stdio.h>

#include "io/file.h"
#include "runtime/cache_folder.h"

/* Opens a file without a name, for writing and reading. A large one is on the disk, and any other
 * in memory. -1 after recording an error. */
int cache_open_scratch(hp_ctx *c, bool is_large);

/* Records the error of errno, in writing to `place`, unless `is_written`. Returns `is_written`. */
bool cache_check_written(hp_ctx *c, const char *place, bool is_written);
