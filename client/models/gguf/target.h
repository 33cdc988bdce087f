/* llama.cpp's architectures for decoders. Each fixes some of what a config.json may choose. */
#pragma once

#include "models/decoder/config.h"

typedef struct gguf_target {
    const char *name;
    gate_activation activation;
    bool interleaves_rope; /* RoPE pairs neighbours, and not a head's two halves */
    bool takes_biases;     /* other than those of the queries, keys and values */
    bool takes_head_dim;   /* other than a head's share of the hidden size */
    bool takes_rope_freqs; /* a tensor of divisors for RoPE's frequencies */
    bool takes_longrope;
    bool has_multipliers;   /* Granite's four */
    bool needs_tied_head;   /* it reads no tensor for the head */
    bool needs_stored_head; /* it reads one even for a tied head */
    bool needs_window;      /* it cannot do without sliding layers */
    bool always_caps;       /* its scores and its logits */
    /* In each of these 0 is none: */
    int64_t window_period;  /* by default, the last of so many layers has no window */
    int64_t no_rope_period; /* the last of so many layers has no RoPE */
    /* With so many layers, it scales scores as if head_dim were a head's share of the hidden size.
     */
    int64_t layers_of_other_scale;
} gguf_target;

/* Chooses the architecture that computes what the decoder does. If there is none, it gives NULL
 * with an error that names the setting. */
const gguf_target *gguf_target_choose(const config *file, const decoder_config *decoder);

/* Whether some layers are sliding and some are not. llama.cpp aborts on a window without that. */
bool gguf_has_mixed_layers(const decoder_config *decoder);

/* The period of mixed layers, or 0 if they have none. */
int64_t gguf_window_period(const decoder_config *decoder);

/* Whether llama.cpp has no keys for a scaling, and needs its frequencies as rope_freqs. */
bool gguf_needs_rope_freqs(const rope_settings *rope);
