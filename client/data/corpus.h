/* The files of a data set, and their tokens. */
#pragma once

#include "hp/data.h"
#include "tokenizer/tokenizer.h"

typedef enum file_role {
    FILE_TRAINS,
    FILE_HELD_OUT,
    FILE_UNUSED,
    FILE_ELSEWHERE /* is read by another path: it is excluded, or given twice */
} file_role;

typedef struct corpus_file {
    char *path;
    const char *name; /* the end of that: from the folder that was given, or else all of it */
    file_role role;
    size_t root; /* the number of the given path that leads to it */
    bool is_excluded;
    int64_t bytes;
    uint64_t signature; /* changes when the file does, as far as the file system tells */
} corpus_file;

/* All zeros is an empty one. */
typedef struct corpus {
    corpus_file *files; /* those that are read */
    size_t count;
    size_t capacity;
    size_t roots; /* the paths that were given */
    int64_t bytes;
    bool packs_texts;   /* "text" records are joined into one run of tokens, as text files are */
    bool as_in_0_1;     /* migration: the files are chosen and read as release 0.1.0 did it */
    uint64_t name;      /* a hash of the paths that were given, and of how they are read */
    uint64_t signature; /* a hash of that and of the files: all but the tokenizer that decides the
                           tokens */
} corpus;

/* Finds the files that `path` and the options ask for, in order, and names them in `info`. Destroy
 * the corpus in any case. */
bool corpus_list(hp_ctx *c, corpus *self, const char *path, const hp_dataset_options *options,
                 bool packs_texts, hp_dataset_info *info);
void corpus_destroy(hp_ctx *c, corpus *self);

/* Gives a role to each file of one folder, by its name. At least one trains. */
void corpus_assign_roles(corpus_file *files, size_t count);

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
    bool begins; /* a record or a text file */
} corpus_piece;

typedef bool token_sink(hp_ctx *c, void *user, const corpus_piece *next);

bool corpus_tokenize(hp_ctx *c, const corpus *self, hp_tokenizer *tokenizer, token_sink *sink,
                     void *user);
