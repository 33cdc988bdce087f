/* A model's settings and parameters as llama.cpp names them and lays them out. */
#pragma once

#include <jansson.h>

#include "io/gguf.h"
#include "models/llama.h"
#include "nn/module.h"

typedef enum gguf_family { GGUF_LLAMA, GGUF_QWEN2, GGUF_GPT2 } gguf_family;

typedef struct gguf_architecture {
    const json_t *settings; /* as hp_model_info has them */
    gguf_family family;
    int64_t head_dim;
    rope_settings rope;
} gguf_architecture;

/* How a parameter becomes a tensor of the file. */
typedef struct gguf_tensor_map {
    phrase name;
    bool is_head;       /* it gives the logits */
    bool stays_float32; /* llama.cpp takes no other type for it */
    bool is_transposed; /* the parameter is [in, out], and the tensor [out, in] */
    /* Not 0: the outputs are heads of this size, whose two halves are interleaved in the file. */
    int64_t rotary_head_dim;
    int64_t scaled_outputs; /* this many of the first outputs are multiplied by `scale` */
    float scale;
} gguf_tensor_map;

/* Chooses llama.cpp's architecture for a model's settings, which must outlast it. */
bool gguf_architecture_read(hp_ctx *c, gguf_architecture *self, json_t *settings);

/* Adds general.architecture and the keys under its name. */
void gguf_architecture_describe(const gguf_architecture *self, gguf_header *header);

/* Maps the parameter at `path`. It is an error if llama.cpp has no place for it. */
bool gguf_architecture_map(hp_ctx *c, const gguf_architecture *self, const char *path,
                           gguf_tensor_map *out);

/* Computes what llama3's scaling divides each of RoPE's frequencies by, which llama.cpp reads from
 * the tensor rope_freqs. Returns their count, or 0 for a model without that scaling. */
int64_t gguf_architecture_rope_factors(const gguf_architecture *self,
                                       float factors[LLAMA_LARGEST_HEAD_DIM / 2]);
