/* What attention's fused and unfused forms share. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "kernels/arguments.h"

enum { QUERIES, KEYS, VALUES, MASK };
enum { BATCH, HEAD, ROW, COLUMN, DIMENSIONS };

typedef struct attention_attributes {
    bool causal;
    double scale; /* 0: the usual */
    dropout_mask dropout;
} attention_attributes;

double attention_scale(const attention_attributes *a, const shape *queries);

/* The definition, with every score stored. The inputs must have been checked and widened. */
op_formula attention_unfused;
