/* Finds the tokens at given positions of a text. */
#pragma once

#include "tokenizer/tokenizer.h"

typedef struct text_mark {
    size_t byte;    /* the position, between two characters */
    size_t token;   /* the index of the first token that ends after it */
    bool is_inside; /* that token begins before it */
} text_mark;

/* As tokenizer_encode, and fills in `count` marks, whose `byte`s ascend. */
bool tokenizer_encode_marked(hp_ctx *c, hp_tokenizer *self, const char *text, size_t length,
                             text_mark *marks, size_t count, token_list *out);
