/* Tests that a float64 matmul keeps to OpenBLAS in a program that has a BLAS of its own, as one
 * that has loaded MKL does. */
#include "support/support.h"

static int foreign_calls;

void cblas_sgemm(void);
void cblas_dgemm(void);

void cblas_sgemm(void) {
    foreign_calls++;
}

void cblas_dgemm(void) {
    foreign_calls++;
}

TEST(matmuls_go_to_openblas_whatever_else_has_its_names) {
    hp_tensor a = hp_reshape(c, vector_of(NUMBERS(1, 2, 3, 4)), HP_INTS(2, 2));
    hp_tensor wide = hp_cast(c, a, HP_FLOAT64);
    EXPECT_VALUES(hp_matmul(c, a, a), 7, 10, 15, 22);
    EXPECT_VALUES(hp_matmul(c, wide, wide), 7, 10, 15, 22);
    ck_assert_int_eq(foreign_calls, 0);
}
