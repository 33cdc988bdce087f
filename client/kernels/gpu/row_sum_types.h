/* The blocks of the kernels that sum rows. */
#pragma once

/* Each lane of a sum along memory is a thread, and so a row is a warp. */
enum { ROW_LANES = 32, ROWS_PER_BLOCK = 4, ROW_THREADS = ROW_LANES * ROWS_PER_BLOCK };
