/* The settings that a checkpoint stores and a resumed run must share. They are a JSON object of
 * sections, each an object of typed values, as docs/checkpoints.md lists them. */
#pragma once

#include <jansson.h>

#include "common/failure.h"
#include "common/text/text.h"

/* The library's own section: the seed, the optimizer and the trainer. */
#define SECTION_TRAINING "training"

/* The strings that a program states with hp_checkpoints_require, under its own names. */
#define SECTION_PROGRAM "program"

/* The sections that hptrain states. */
#define SECTION_HPTRAIN "hptrain"
#define SECTION_MODEL "model"
#define SECTION_WEIGHTS "weights"
#define SECTION_TOKENIZER "tokenizer"
#define SECTION_DATA "data"
#define SECTION_VALIDATION "validation"
#define SECTION_FLAGS "flags"

/* NULL if there is no such setting. */
json_t *checkpoint_setting_get(const json_t *settings, const char *section, const char *key);

/* A setting's name in a message, as in "--seq-len" and "n_embd in config.json". */
phrase checkpoint_setting_name(const char *section, const char *key);

/* A setting's value in a message, as in "0.02", "cosine" and "0.9,0.95". */
phrase checkpoint_setting_text(const json_t *value);

/* Whether every section is an object with no object in it, and the program's has only strings. */
bool checkpoint_settings_are_valid(json_t *settings);

/* Fails with the first of `stated` that has another value in `stored`, worded to follow "since".
 * A setting that `stored` lacks passes, as it may be newer than the release that saved it. */
bool checkpoint_settings_check(const json_t *stored, json_t *stated, failure *why);

/* Equal settings have equal hashes, whatever their order and the version that stored them. */
uint64_t checkpoint_settings_hash(json_t *settings);
