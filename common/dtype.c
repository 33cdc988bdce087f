/* The table of the dtypes' names and sizes. */
#include "common/dtype.h"

#include "common/macros.h"
#include "proto/hpd.pb-c.h"

typedef struct dtype_facts {
    const char *name;
    size_t size;
} dtype_facts;

static const dtype_facts DTYPES[] = {
    [HPD__DTYPE__NO_DTYPE] = {"unknown", 0}, [HPD__DTYPE__FLOAT32] = {"float32", 4},
    [HPD__DTYPE__FLOAT64] = {"float64", 8},  [HPD__DTYPE__BFLOAT16] = {"bfloat16", 2},
    [HPD__DTYPE__FLOAT16] = {"float16", 2},  [HPD__DTYPE__COMPLEX64] = {"complex64", 8},
    [HPD__DTYPE__INT64] = {"int64", 8},      [HPD__DTYPE__INT32] = {"int32", 4},
    [HPD__DTYPE__UINT8] = {"uint8", 1},      [HPD__DTYPE__BOOL] = {"bool", 1},
};

static const dtype_facts *find(int dtype) {
    return &DTYPES[(size_t)dtype < COUNT_OF(DTYPES) ? dtype : HPD__DTYPE__NO_DTYPE];
}

size_t dtype_size(int dtype) {
    return find(dtype)->size;
}

const char *dtype_name(int dtype) {
    return find(dtype)->name;
}
