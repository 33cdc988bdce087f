/* Reads and tokenizes a corpus, a piece at a time. */
#pragma once

#include "data/files/corpus.h"
#include "tokenizer/tokenizer.h"

/* What turns a corpus into tokens. hp_dataset_options explains the fields. */
typedef struct corpus_encoding {
    hp_tokenizer *tokenizer;
    hp_chat_template *chat_template;
    const char *no_template_reason;
    const char *columns;
    bool may_lack_columns; /* the files validate, and need not be like those that train */
    bool is_only_shown;    /* no model learns from the tokens, or is measured on them */
} corpus_encoding;

corpus_encoding corpus_encoding_of(const hp_dataset_options *options);

/* A corpus has only one kind of pieces, except that prompts and conversations may mix. */
typedef enum piece_kind {
    PIECE_OF_STREAM,   /* the next tokens of one run, which is cut into samples anywhere */
    PIECE_TEXT,        /* a whole "text" record */
    PIECE_PROMPT,      /* a whole prompt with its completion */
    PIECE_CONVERSATION /* a whole conversation */
} piece_kind;

typedef struct corpus_piece {
    piece_kind kind;
    const token_list *tokens;
    size_t prompt_length;
    const hp_dataset_span *spans; /* the tokens of a conversation that train */
    size_t span_count;
    bool begins; /* it is the first piece of a record or text file */
} corpus_piece;

/* What the pieces do not tell. hp_dataset_info explains the fields. */
typedef struct corpus_totals {
    int64_t empty_texts;
    uint64_t undated_hash;
} corpus_totals;

/* Takes a piece, which lasts for the call. False after recording an error. */
typedef bool token_sink(hp_ctx *c, void *user, const corpus_piece *next);

/* Gives every piece of the corpus to `sink`, in order. */
bool corpus_tokenize(hp_ctx *c, const corpus *source, const corpus_encoding *encoding,
                     token_sink *sink, void *user, corpus_totals *totals);
