/* What the kernel says of this process's memory. */
#pragma once

#include <stdint.h>

/* The peak resident set size so far, in bytes, or 0 if that cannot be read. */
int64_t process_peak_rss(void);
