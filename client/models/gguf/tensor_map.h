/* A model's parameters as llama.cpp names them and lays them out. */
#pragma once

#include "models/gguf/architecture.h"

/* How a parameter becomes a tensor of the file. */
typedef struct gguf_tensor_map {
    phrase name;
    bool is_head;       /* it gives the logits */
    bool stays_float32; /* llama.cpp takes no other type for it */
    bool is_transposed; /* the parameter is [in, out], and the tensor [out, in] */
    bool adds_one;      /* to each value, before any scaling */
    /* Not 0: the outputs are heads of this size, whose two halves are interleaved in the file. */
    int64_t rotary_head_dim;
    int64_t scaled_outputs; /* this many of the first outputs are multiplied by `scale` */
    float scale;
} gguf_tensor_map;

/* Maps the parameter at `path`. It is an error if llama.cpp has no place for it. */
bool gguf_tensor_map_find(hp_ctx *c, const gguf_architecture *architecture, const char *path,
                          gguf_tensor_map *out);
