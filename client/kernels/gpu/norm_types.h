/* The blocks that sum the gradients of a norm's weight and bias. */
#pragma once

/* A thread takes one column of so many rows, which are part of the arithmetic. */
enum { NORM_PARTIAL_ROWS = 32, NORM_PARTIAL_THREADS = 128 };
