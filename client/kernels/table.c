/* The table of one family's kernels. It is built once for each family. */
#include "kernels/family.h"

#define QUOTE(name) #name
#define QUOTE_VALUE(macro) QUOTE(macro)
#define FILL_MEMBER(kernel) .kernel = KERNEL(kernel),

const kernel_family KERNEL(family) = {.name = QUOTE_VALUE(FAMILY),
                                      .loops = KERNEL(loops),
#ifdef LANES
                                      FILL_MEMBER(gemm)
#endif
                                          FOR_EACH_KERNEL(FILL_MEMBER)};
