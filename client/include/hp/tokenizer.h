/* Turns text into tokens and back. */
#pragma once

#include "hp/base.h"

typedef struct hp_tokenizer hp_tokenizer;

typedef struct hp_tokenizer_info {
    uint64_t size;
    int64_t vocabulary;  /* one more than the highest token */
    int64_t end_token;   /* or -1 if the folder names none */
    int64_t takes_bytes; /* not 0: each byte is a token, and the end token is a line feed */
    uint64_t hash;       /* of all that decides the tokens, for hp_job_agree */
} hp_tokenizer_info;

typedef struct hp_tokenizer_options {
    uint64_t size;
    hp_tokenizer_info *info; /* is filled, unless it is NULL */
    /* Not 0: the vocab_size of the model that it is for. Added tokens may lie past that, and a text
     * that has one is an error. */
    int64_t model_vocabulary;
    /* Migration. Not 0: the ids, end token and hash are those that release 0.1.0 gave. */
    int64_t as_in_0_1;
    /* For the tokenizer beside an adapter: the base model's folder, whose stop tokens count too. */
    const char *base_folder;
} hp_tokenizer_options;

/* Loads the BPE in a Hugging Face folder's tokenizer.json, with the tokens that
 * AutoTokenizer adds from the files beside it, and refuses by name any part that it does not have.
 * If the folder has no tokenizer, or is NULL, the tokens are bytes. */
HP_API hp_status hp_tokenizer_create(hp_ctx *c, const char *folder,
                                     const hp_tokenizer_options *options, hp_tokenizer **out);

/* The name of a file of a tokenizer, in any format, that the folder has; or NULL. A constant. */
HP_API const char *hp_tokenizer_find_file(const char *folder);

/* Frees a tokenizer. NULL is ignored. */
HP_API void hp_tokenizer_destroy(hp_ctx *c, hp_tokenizer *tokenizer);

typedef struct hp_tokenizer_encode_options {
    uint64_t size;
    int64_t is_bare; /* not 0: without the tokens that the tokenizer puts around a text */
} hp_tokenizer_encode_options;

/* The int64 tokens [count] of `length` bytes of UTF-8. */
HP_API hp_tensor hp_tokenizer_encode(hp_ctx *c, hp_tokenizer *tokenizer, const char *text,
                                     int64_t length, const hp_tokenizer_encode_options *options);

/* The bytes of a token, which may be only a part of a character, and have no terminator. They last
 * as long as the tokenizer. An unknown token has none. */
HP_API const char *hp_tokenizer_spell(const hp_tokenizer *tokenizer, int64_t token,
                                      int64_t *length);

/* As hp_tokenizer_spell, for the first token of a text: without the leading space that
 * SentencePiece's tokenizers put before a text, and take off again as they decode. */
HP_API const char *hp_tokenizer_spell_first(const hp_tokenizer *tokenizer, int64_t token,
                                            int64_t *length);

/* The added token or the end token with which a text ends, such as the end of a chat template's
 * turn; or -1 if there is none that the model has. */
HP_API int64_t hp_tokenizer_find_ending(const hp_tokenizer *tokenizer, const char *text);

/* Whether generating ends at this token: it is the end token, or an eos_token_id of
 * generation_config.json or, without that file, of config.json. Bytes have none. */
HP_API bool hp_tokenizer_stops_at(const hp_tokenizer *tokenizer, int64_t token);
