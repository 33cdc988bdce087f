/* Compiled kernels on disk, in the folder `kernels` of the cache. The cache only saves time: a file
 * that is damaged or cannot be written is passed over in silence. */
#pragma once

#include "common/files/file.h"
#include "device/driver.h"

/* The file for a text under that compiler, which is named after a hash of both. The path is empty
 * if the user has no cache. */
file_path kernel_cache_path(const char *compiler, const char *text);

/* False unless the file is there and whole. */
bool kernel_cache_read(const char *path, gpu_binary *out);

/* Any number of processes may write one file at once. */
void kernel_cache_write(const char *path, gpu_binary binary);
