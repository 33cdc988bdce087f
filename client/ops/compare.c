/* Comparisons and logic. */
#include "autograd/builtin/elementwise.h"

#define DEFINE_COMPARISON(name, operator)                                                                                                                      \
    DEFINE_REAL_LOOPS(name, 2, x operator y)                                                                                                                   \
    OP_DEFINE(name, ELEMENTWISE(REAL_LOOPS(name), .result = RESULT_BOOL), OP_SAMPLES({"2x1 5", "a " #operator " b"}, {"int3:9 int3:9", "a " #operator " b"})); \
    OP_EXPORT_BINARY(name)

DEFINE_COMPARISON(lt, <)
DEFINE_COMPARISON(le, <=)
DEFINE_COMPARISON(gt, >)
DEFINE_COMPARISON(ge, >=)

/* These need no order, and so take complex numbers. */
#define DEFINE_TEST(name, expression, torch)                                                       \
    DEFINE_RING_LOOPS(name, 2, expression)                                                         \
    OP_DEFINE(                                                                                     \
        name, ELEMENTWISE(RING_LOOPS(name), .result = RESULT_BOOL),                                \
        OP_SAMPLES({"int3:9 int3:2x9", torch}, {"bool:9 9", torch}, {"complex:2 bool:2", torch})); \
    OP_EXPORT_BINARY(name)

DEFINE_TEST(eq, x == y, "a == b")
DEFINE_TEST(ne, x != y, "a != b")
DEFINE_TEST(logical_and, x != 0 && y != 0, "a.logical_and(b)")
DEFINE_TEST(logical_or, x != 0 || y != 0, "a.logical_or(b)")

DEFINE_RING_LOOPS(logical_not, 1, x == 0)
OP_DEFINE(logical_not, ELEMENTWISE(RING_LOOPS(logical_not), .result = RESULT_BOOL),
          OP_SAMPLES({"bool:7", "~a"}, {"int2:7", "a.logical_not()"}));
OP_EXPORT_UNARY(logical_not)
