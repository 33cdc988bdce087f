/* One base weight and where it comes from: reads its original values, and rounds a tile of them. */
#pragma once

#include "models/adapter.h"
#include "nn/module.h"

/* A matrix in a weight file. All zeros is none. */
typedef struct matrix_place {
    const safetensors *file;
    stored_tensor stored;
    const char *name;
} matrix_place;

typedef struct base_matrix {
    tensor *value;          /* compact; the model holds it */
    const hp_module *layer; /* whose weight it is */
    matrix_place original;
    matrix_place twin; /* the same again, if a tied weight is stored under both its names */
    initializer init;  /* which draws it, if it has no place */
    adapter *merged;   /* a stored adapter that changes it, or NULL */
    bool is_rounded;   /* its compact values may differ from the original ones */
} base_matrix;

/* Gives `count` original rows from `first` on, with the stored adapter merged in. */
bool base_matrix_read(hp_ctx *c, const base_matrix *self, int64_t first, int64_t count,
                      float *values);

/* Writes this worker's tile as the value's storage describes it. Each byte is written once, so
 * several processes may do so in the same memory, while others read. */
bool base_matrix_fill(hp_ctx *c, const base_matrix *self, void *tile_data);
