/* Exports a language model as GGUF, for llama.cpp and Ollama. docs/serving.md says what the file
 * holds. */
#pragma once

#include "hp/chat.h"
#include "hp/models.h"

typedef enum hp_gguf_type { HP_GGUF_F16 = 0, HP_GGUF_Q8_0 = 1, HP_GGUF_Q4_0 = 2 } hp_gguf_type;

typedef struct hp_gguf_info {
    uint64_t size;
    int64_t bytes;
    int64_t tensors;
    /* The matrices that are float16 because their rows are not whole blocks of 32. */
    int64_t unquantized;
    int64_t begin_token; /* which llama.cpp puts before every prompt; or -1 */
} hp_gguf_info;

typedef struct hp_gguf_options {
    uint64_t size;
    hp_gguf_info *info; /* is filled, unless it is NULL */
    /* An hp_gguf_type, for the matrices. Under q4_0 the head is q8_0. */
    int64_t type;
    /* The template to store, whose end of turn becomes a stop token; or NULL for none. */
    hp_chat_template *chat_template;
    const hp_model_options *reading; /* as hp_model_load_with takes them for `source`; or NULL */
} hp_gguf_options;

/* Writes a model that hp_model_create has made from `source`, with any adapters merged in, and its
 * tokenizer. A parameter that has no values yet is read from `source` for the moment, so a model on
 * meta takes the memory of its largest. It refuses by name what llama.cpp would compute otherwise.
 * The file gets its name once it is whole. It is for a job of one worker. */
HP_API hp_status hp_gguf_save(hp_ctx *c, hp_module *model, hp_tokenizer *tokenizer,
                              const char *source, const char *path, const hp_gguf_options *options);
