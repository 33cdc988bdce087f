/* How many terms each kernel of a sum joins. docs/arithmetic.md fixes all but the last. */
#pragma once

enum {
    SUM_THREADS = 256,
    SUM_RUN_LANES = 32,
    SUM_RUN_ALONG_MEMORY = 2048,
    SUM_RUN_ACROSS_ROWS = 64,
    SUM_TREE = 16 /* any power of two would give the same bits */
};
