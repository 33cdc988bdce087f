/* What the kernel says of this process's memory. */
#pragma once

#include <stdint.h>

/* The most resident bytes so far, or 0 if that cannot be read. Unlike getrusage, it does not count
 * the process that started this one. */

int64_t process_peak_rss(void);
