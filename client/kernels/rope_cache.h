/* RoPE's tables of cosines and sines, as a context keeps them. nn/rope.c fills them. */
#pragma once

#include <stdint.h>

/* What a table is computed from. Angle i of a row is its position times frequency i. */
typedef struct rope_angles {
    const int64_t *positions; /* [length] */
    const float *frequencies; /* [pairs] */
    int64_t length;
    int64_t pairs;
    float factor; /* on each cosine and sine */
} rope_angles;

typedef struct rope_table {
    rope_angles of;
    float *rows; /* [length, 2, pairs]: a row's cosines, then its sines */
} rope_table;

/* The tables that were used last, most recent first. Each is one block from malloc, which begins
 * with its rows and has a copy of its positions and frequencies. Two serve a model whose local and
 * global layers differ. */
typedef struct rope_cache {
    rope_table tables[2];
} rope_cache;
