/* A model's parameters as the tensors of a GGUF file. */
#pragma once

#include "hp/models.h"
#include "models/gguf/architecture.h"

typedef struct gguf_weights {
    hp_module *model;
    const gguf_architecture *architecture;
    ggml_type type; /* of the matrices */
    /* Where and how to read the parameters that have no values: */
    const char *source;
    const hp_model_options *reading;
} gguf_weights;

/* Lists the tensors in the header, and adds to `unquantized` those whose rows are not whole
 * blocks. */
bool gguf_weights_describe(hp_ctx *c, const gguf_weights *self, gguf_header *header,
                           int64_t *unquantized);

/* Writes their data after the header, one parameter at a time. It ends early if the file fails. */
bool gguf_weights_write(hp_ctx *c, const gguf_weights *self, output_file *file);
