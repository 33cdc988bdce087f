/* Where this host keeps what is slow to make: tokens of large data, and compiled kernels. */
#pragma once

#include "common/files/file.h"

/* The cache's folder, which may not exist. It is empty if the user has no home. */
file_path cache_folder(void);
