/* The limits that `ulimit` sets. ZeroMQ aborts and OpenBLAS spins when they reach one, so what they
 * will need is checked before they are called. */
#pragma once

#include <stddef.h>

#include "common/failure.h"
#include "common/text/text.h"

/* How many files the process may have open. */
int64_t resource_most_files(void);

/* Whether `needed` more files can be opened now. */
bool resource_check_files(int64_t needed, failure *why);

/* Whether the process has the descriptors, threads and address space for a ZeroMQ context, and
 * `files` more descriptors. */
bool resource_check_for_zmq(int64_t files, failure *why);

/* Whether `bytes` more of private memory can be mapped now. */
bool resource_can_map(size_t bytes);

/* The end of a message about memory: "; " and each limit that is set, with its size. It may be
 * empty. */
phrase resource_describe_memory_limits(void);
