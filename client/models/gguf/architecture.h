/* A model's settings as llama.cpp names them. */
#pragma once

#include "io/gguf.h"
#include "models/gguf/target.h"
#include "models/gpt2.h"

typedef struct gguf_architecture {
    const char *name;
    int64_t vocab_size;
    const gguf_target *target; /* NULL for GPT-2 */
    gpt2_settings gpt2;
    decoder_config decoder;
} gguf_architecture;

/* Chooses llama.cpp's architecture for a config.json. It refuses by name what that would compute
 * otherwise, and warns if it is the same only for shorter contexts. */
bool gguf_architecture_read(const config *file, gguf_architecture *self);

/* Adds general.architecture and the keys under its name. */
void gguf_architecture_describe(const gguf_architecture *self, gguf_header *header);

/* A tensor of the file that is no parameter: what each of RoPE's frequencies is divided by. */
typedef struct gguf_rope_factors {
    const char *name;
    int64_t count;
    float values[ROPE_MOST_PAIRS];
} gguf_rope_factors;

enum { GGUF_MOST_ROPE_TENSORS = 2 };

/* Computes those that the model needs, and returns how many they are. */
int gguf_architecture_rope_factors(const gguf_architecture *self,
                                   gguf_rope_factors out[GGUF_MOST_ROPE_TENSORS]);
