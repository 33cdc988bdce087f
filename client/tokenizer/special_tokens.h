/* The special tokens that the files beside tokenizer.json add to it, as AutoTokenizer and
 * generate() read them. */
#pragma once

#include "tokenizer/tokenizer.h"

/* Adds the tokens that the other files name, applies the tokenizer's class, and sets
 * `splits_special`, `stop_tokens` and the begin and end tokens. The tokenizer has the added tokens,
 * normalizer, pre-tokenizer and model of tokenizer.json by now. */
bool special_tokens_read(hp_ctx *c, hp_tokenizer *tokenizer, const char *folder);

/* An object with the text of each token that has a role, such as "eos_token", for json_decref. It
 * is empty if `folder` is NULL. */
struct json_t *special_tokens_read_roles(hp_ctx *c, const char *folder);

/* The file that generate() takes its settings from: generation_config.json, or else config.json. */
const char *special_tokens_generation_file(const char *folder);

/* Adds the file's eos_token_id, which is one id or a list. What cannot be an id is left out. */
bool special_tokens_read_end_ids(const config *file, token_list *out);

/* Adds the eos_token_id of a folder's special_tokens_generation_file. */
bool special_tokens_read_stop_tokens(hp_ctx *c, token_list *out, const char *folder);
