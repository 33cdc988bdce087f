/* What family_check.c shares with the exercises, which call one family's kernels on fixed buffers.
 */
#pragma once

#include "kernels/family.h"

enum { ROOM = 1 << 16, INPUTS = 5, OUTPUTS = 5, SCRATCH = 1 << 19, ROWS = 5 };

/* The inputs are uniform in (-3, 3) at first. Later they hold ties, subnormals, infinities and
 * NaNs. The outputs start as zeros. */
extern float in[INPUTS][ROOM];
extern float out[OUTPUTS][ROOM];

typedef struct exercise {
    const char *name; /* NULL ends a list */
    /* Fills some of `out` with the family's results at size n, which is from 1 to 150. */
    void (*run)(const kernel_family *family, int64_t n);
    float tolerance;     /* against the oracle, as a share of an output's largest magnitude */
    bool is_elementwise; /* the first n results are the same at any larger n */
} exercise;

extern const exercise ATTENTION_EXERCISES[];
extern const exercise ELEMENTWISE_EXERCISES[];
extern const exercise GEMM_EXERCISES[];
extern const exercise OPTIMIZER_EXERCISES[];

piece items(int64_t begin, int64_t end);

/* A piece whose scratch is full of NaN, and ends where its array does. */
piece items_with_scratch(int64_t count, int64_t scratch_elements);
