/* Reads and tokenizes a corpus, a piece at a time. */
#pragma once

#include "data/corpus.h"
#include "tokenizer/tokenizer.h"

/* A corpus has only one kind of pieces. */
typedef enum piece_kind {
    PIECE_OF_STREAM, /* the next tokens of one run, which is cut into samples anywhere */
    PIECE_TEXT,      /* a whole "text" record */
    PIECE_PROMPT     /* a whole prompt with its completion */
} piece_kind;

typedef struct corpus_piece {
    piece_kind kind;
    const token_list *tokens;
    size_t prompt_length;
    bool begins; /* it is the first piece of a record or text file */
} corpus_piece;

/* Takes a piece, which lasts for the call. False after recording an error. */
typedef bool token_sink(hp_ctx *c, void *user, const corpus_piece *next);

/* Gives every piece of the corpus to `sink`, in order. */
bool corpus_tokenize(hp_ctx *c, const corpus *self, hp_tokenizer *tokenizer, token_sink *sink,
                     void *user);
