/* Arrays that lie both on the host and on a GPU, so that a test can run a kernel on each and
 * compare the bits. They go with the test's process. */
#pragma once

#include "support/gpu.h"

enum { ON_CPU, ON_GPU, SIDES };

typedef struct twin {
    char *on[SIDES];
    hp_dtype dtype;
    int64_t count;
} twin;

/* What a twin begins with. Integers are small if `TAME`, and else of any size. */
typedef enum twin_content {
    TAME, /* floats of both signs within a few powers of two of 1, whose sums show their order */
    WILD  /* zeros, subnormals, ties, infinities, NaNs and floats of every exponent */
} twin_content;

/* Each call draws other values. */
twin twin_create(hp_dtype dtype, int64_t count, twin_content content);

/* Copies the host's side to the GPU, after a test has changed it. */
void twin_upload(twin t);

/* The address of an element on the side where kernels now run. */
void *twin_at(twin t, int64_t index);

/* Runs the next statement with the CPU current, and then with the GPU. */
#define ON_EACH_SIDE() for (int side = ON_CPU; twin_choose_side(side); side++)
bool twin_choose_side(int side);

/* Checks that both sides have the same bits. Any float32 NaN is as good as another. The format says
 * which case it is. */
void expect_twins_alike(twin t, const char *format, ...) PRINTF_LIKE(2, 3);
