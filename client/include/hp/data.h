/* Training text, cut into samples that any worker can read by number. docs/data.md describes the
 * files: text, records, or a folder of them. They may be larger than memory. */
#pragma once

#include "hp/chat.h"
#include "hp/functional.h"
#include "hp/tokenizer.h"

typedef struct hp_dataset hp_dataset;

/* The tokens in a sample of a text file, if no length is given. */
#define HP_DATASET_TEXT_LENGTH 256

/* The bytes in a list of files' names, with its terminator. */
#define HP_DATASET_NAMES_SIZE 512

/* What hp_dataset_create has found in all the files. */
typedef struct hp_dataset_info {
    uint64_t size;
    uint64_t hash; /* of the tokens, for hp_job_agree */
    int64_t tokens;
    int64_t prompts;    /* records that have one */
    int64_t truncated;  /* of those and the conversations, the ones that are cut short */
    int64_t left_out;   /* and the ones of which no token would train */
    int64_t was_cached; /* not 0: this call did not tokenize it */
    int64_t texts;      /* "text" records, unless they are packed */
    int64_t divided; /* of those, the ones that are too long for one sample, and so have several */
    int64_t longest; /* the inputs of the longest sample */
    /* Names for messages, as in "a.jsonl, b.jsonl and 20 more". Held out is a folder's validation
     * split, or else its test split; unused is a README, say. Those two may be empty. */
    char training_files[HP_DATASET_NAMES_SIZE];
    char held_out_files[HP_DATASET_NAMES_SIZE];
    char unused_files[HP_DATASET_NAMES_SIZE];
    int64_t conversations; /* records that a chat template has rendered */
    /* The tokenizer's added tokens that the conversations have, such as the end of a turn, but not
     * those of white space; in ascending order. They last as long as the data set. */
    const int32_t *added_tokens;
    int64_t added_token_count;
    int64_t without_targets; /* of those left out, the ones with nothing to train at any length */
    int64_t empty_texts;     /* "text" records that are skipped, and counted nowhere else */
    int64_t documents;       /* the records and text files that are packed */
    /* The tokens of the records that are not packed, before any is cut. Above 16,384 the two in the
     * middle are rounded up, by less than 1,024. */
    int64_t shortest_record;
    int64_t median_record;
    int64_t record_at_95_percent;
    int64_t longest_record;
    /* If the chat template prints the date, a hash of the records that is the same every day. */
    uint64_t undated_hash;
} hp_dataset_info;

typedef struct hp_dataset_options {
    uint64_t size;
    int64_t in_order;              /* not 0: no shuffling */
    uint64_t seed;                 /* of the shuffle, which differs in each epoch */
    hp_tokenizer *tokenizer;       /* by default the tokens are bytes */
    hp_dataset_info *info;         /* is filled, unless it is NULL */
    const char *const *more_paths; /* are read after the first */
    int64_t more_path_count;
    int64_t takes_held_out; /* not 0: the held-out files are read instead, if there are any */
    int64_t max_length; /* bounds a length of 0, as a model's positions do; by default nothing */
    /* Not 0: the end of a text is a sample even if it is short, and a batch is only as long as its
     * longest sample. A length of 0 implies it. */
    int64_t is_ragged;
    /* Not 0: the files and the tokens are those that release 0.1.0 took. Set it to resume a
     * checkpoint of that release, with the same length and hp_dataset_create_from_end as then. */
    int64_t as_in_0_1;
    /* The validation's paths. The files that they give with `takes_held_out` are not read, by any
     * name, unless these are the data's own paths. Their other files may count as unused. */
    const char *const *excluded_paths;
    int64_t excluded_path_count;
    /* Renders conversations. Without it they are an error, unless they come with a rendered text.
     */
    hp_chat_template *chat_template;
    const char *no_template_reason; /* for that error, after "is a conversation, but" */
    /* The keys or columns that hold a record's parts, as in "user=Question,assistant=Answer". */
    const char *columns;
} hp_dataset_options;

/* With a `length` of 0, each record is one sample, whole; a text file has samples of
 * HP_DATASET_TEXT_LENGTH; and all of the data is used. With another, texts are packed, and sample i
 * is tokens i * length to (i + 1) * length inclusive; a conversation or a prompt with its
 * completion is one sample, padded or cut to that length. The tokens of large data are kept in a
 * cache, so that a host tokenizes it once. */
HP_API hp_status hp_dataset_create(hp_ctx *c, const char *path, int64_t length,
                                   const hp_dataset_options *options, hp_dataset **out);

/* Takes the last `count` samples away from `data`, into a data set that gives them in order. */
HP_API hp_status hp_dataset_create_from_end(hp_ctx *c, hp_dataset *data, int64_t count,
                                            hp_dataset **out);

/* As hp_dataset_create_from_end, for samples that the seed draws from all of `data`, as for
 * validation. If `data` is in order they are its last. */
HP_API hp_status hp_dataset_create_held_out(hp_ctx *c, hp_dataset *data, int64_t count,
                                            hp_dataset **out);

/* Frees a data set. NULL is ignored. */
HP_API void hp_dataset_destroy(hp_ctx *c, hp_dataset *data);

/* The samples in one epoch. */
HP_API int64_t hp_dataset_size(const hp_dataset *data);

/* Reads `count` samples from position `first` of the endless series of epochs. Both results are
 * int64 [count, length], or if the data is ragged as long as the longest of these samples. A target
 * is the token after its input, or HP_IGNORED_TARGET in a prompt or in padding. `target_count`,
 * unless NULL, receives the number of the former. The tensors are on the context's device, as are
 * those of hp_dataset_read_packed. */
HP_API hp_status hp_dataset_read(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count,
                                 hp_tensor *inputs, hp_tensor *targets, int64_t *target_count);

/* Tokens and their targets, as hp_model_loss takes them. */
typedef struct hp_batch {
    uint64_t size;
    hp_tensor inputs;  /* int64 [batch, length] */
    hp_tensor targets; /* int64 [batch, length], with HP_IGNORED_TARGET where nothing trains */
    /* int64 [length], if a row is several documents end to end: each token's position in its own.
     * NULL if a row is one document. */
    hp_tensor positions;
    int64_t target_count; /* of those that train; hp_model_loss does not read it */
    /* Not 0: each document is a record with one more token, which is no input. That token counts
     * where a model depends on the length of a sequence, as with LongRoPE. */
    int64_t omits_last_tokens;
} hp_batch;

/* Divides `count` samples from position `first` into `parts` of nearly equal length, such as a
 * step's micro-batches, and reads the one numbered `part`. Its samples lie end to end in one row,
 * with no padding. Each is a document, as is each packed text within one, and no target crosses
 * from one to the next. The division depends on those samples alone. No part is empty, or longer
 * than count / parts, rounded up, times the longest sample. */
HP_API hp_status hp_dataset_read_packed(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count,
                                        int64_t part, int64_t parts, hp_batch *out);

/* The inputs of `count` samples from position `first`, without padding. 0 after an error. */
HP_API int64_t hp_dataset_count_inputs(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count);

/* A callback that is given some tokens, and returns HP_OK to get more. */
typedef hp_status (*hp_token_visitor)(hp_ctx *c, void *payload, const int32_t *tokens,
                                      int64_t count);

/* Gives all the tokens that a data set of `path` would have, in order. */
HP_API hp_status hp_dataset_tokenize(hp_ctx *c, const char *path, hp_tokenizer *tokenizer,
                                     hp_token_visitor visit, void *payload);

/* The tokens from `start` to before `end`. */
typedef struct hp_dataset_span {
    int64_t start;
    int64_t end;
} hp_dataset_span;

/* A record, or a chunk of a text file. */
typedef struct hp_dataset_piece {
    uint64_t size;
    const int32_t *tokens;
    int64_t count;
    int64_t untrained; /* at its start, and no targets: a prompt, or a sample's first token */
    int64_t begins;    /* 0: it goes on with the text file of the last piece */
    /* The tokens that are targets, in order. A conversation has a span for each turn that trains.
     */
    const hp_dataset_span *spans;
    int64_t span_count;
} hp_dataset_piece;

/* A callback that is given a piece, which lasts for the call, and returns HP_OK to get more. */
typedef hp_status (*hp_dataset_visitor)(hp_ctx *c, void *payload, const hp_dataset_piece *piece);

/* Gives the records and text files of a data set with a length of 0, in order and uncut. The
 * options must have a tokenizer. Of their `info`, only the files' names are filled. */
HP_API hp_status hp_dataset_visit(hp_ctx *c, const char *path, const hp_dataset_options *options,
                                  hp_dataset_visitor visit, void *payload);
